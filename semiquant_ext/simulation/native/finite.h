// For the generated derivatives. Those of a Hill term x^n hold x^n log(x) and x x^(n-1), which
// tend to zero with x but evaluate to zero times infinity there. A finite factor gives the limit.
#pragma once

#include <cmath>

namespace semiquant {

constexpr double tiny = 1e-100;

inline double log(double x) { return std::log(x == 0 ? tiny : x); }

inline double pow(double x, double n) { return std::pow((x == 0) & (n < 0) ? tiny : x, n); }

}  // namespace semiquant
