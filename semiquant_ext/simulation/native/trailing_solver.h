// AMICI's CVODES solver, with sensitivities that trail the states. Compiled into every model.
//
// Given the states x(t), their sensitivities S (states by parameters) obey a linear equation,
//
//     S' = J(t) S + F(t),    J = df/dx,  F = df/dp.
//
// CVODES iterates on each column of S together with x. Here it integrates x alone, and after each
// of its steps S catches up. A BDF formula through the last values S_j gives S'(t) as
// alpha S + sum(a_j S_j), so a step is one factorisation and one solve for all columns:
//
//     (alpha I - J) S = F - sum(a_j S_j).
//
// This is the staggered direct method. S takes the order and the steps of x, and divides a step
// where its own local error is above the sensitivity tolerances.
// The class changes nothing else: events, steady states and outputs stay AMICI's.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include <amici/exception.h>
#include <amici/model.h>
#include <amici/solver_cvodes.h>
#include <cvodes/cvodes.h>

namespace semiquant {

using Matrix = std::vector<double>;  // Row by row, so that loops over parameters vectorise.

inline void add_scaled(double* __restrict to, double factor, double const* __restrict from, int n) {
    for (int i = 0; i < n; ++i)
        to[i] += factor * from[i];
}

// Overwrites b (n by width) with the solution. Skips zeros, which most of a Jacobian is.
inline void solve_in_place(double* a, double* b, int n, int width) {
    for (int k = 0; k < n; ++k) {
        int pivot = k;
        for (int i = k + 1; i < n; ++i)
            if (std::abs(a[i * n + k]) > std::abs(a[pivot * n + k]))
                pivot = i;
        if (pivot != k) {
            std::swap_ranges(a + k * n, a + (k + 1) * n, a + pivot * n);
            std::swap_ranges(b + k * width, b + (k + 1) * width, b + pivot * width);
        }
        double const inverse = a[k * n + k] = 1 / a[k * n + k];
        for (int i = k + 1; i < n; ++i)
            if (double const factor = -a[i * n + k] * inverse; factor != 0) {
                add_scaled(a + i * n + k + 1, factor, a + k * n + k + 1, n - k - 1);
                add_scaled(b + i * width, factor, b + k * width, width);
            }
    }
    for (int k = n - 1; k >= 0; --k) {
        for (int i = k + 1; i < n; ++i)
            if (a[k * n + i] != 0)
                add_scaled(b + k * width, -a[k * n + i], b + i * width, width);
        for (int p = 0; p < width; ++p)
            b[k * width + p] *= a[k * n + k];
    }
}

// The last few values of S, the newest first.
struct History {
    static constexpr int most = 6;  // The highest order is 5, and its error estimate needs 6.
    std::array<double, most> times{};
    std::array<Matrix, most> values;
    int size = 0;

    // Takes the contents of value, and leaves a spare matrix there.
    void push(double time, Matrix& value) {
        std::rotate(times.begin(), times.end() - 1, times.end());
        std::rotate(values.begin(), values.end() - 1, values.end());
        times[0] = time;
        values[0].swap(value);
        value.resize(values[0].size());
        size = std::min(size + 1, most);
    }

    // The weight of value j in the polynomial through the newest count values.
    double weight(int j, int count, double time) const {
        double product = 1;
        for (int m = 0; m < count; ++m)
            if (m != j)
                product *= (time - times[m]) / (times[j] - times[m]);
        return product;
    }

    void interpolate(int count, double time, Matrix& result) const {
        std::ranges::fill(result, 0);
        for (int j = 0; j < count; ++j)
            add_scaled(result.data(), weight(j, count, time), values[j].data(), result.size());
    }
};

class TrailingSolver : public amici::CVodeSolver {
  public:
    explicit TrailingSolver(bool stops) : stops_(stops) {}
    TrailingSolver(TrailingSolver const& other) : CVodeSolver(other), stops_(other.stops_) {}
    Solver* clone() const override { return new TrailingSolver(*this); }

    // Unless it is told to stop there, CVODES steps over the time of an output and interpolates.
    void set_stop_time(double time) const override {
        auto const last = model().get_timepoint(model().nt() - 1);
        CVodeSolver::set_stop_time(stops_ || std::isinf(last) ? time : last);
    }

    // Solver::run without its clock.
    void advance(double time) const {
        long steps;
        get_num_steps(solver_memory_.get(), &steps);
        set_max_num_steps(std::max(get_max_steps() - steps, 1L));
        set_stop_time(time);
        solve(time, amici::AMICI_NORMAL);
    }

    void sens_reinit(amici::AmiVectorArray const& sx, amici::AmiVectorArray const&) const override {
        sx_ = sx;
        for (int i = 0; i < n_; ++i)
            for (int p = 0; p < width_; ++p)
                next_[i * width_ + p] = sx.at(i, p);
        history_.size = 0;
        history_.push(reached(), next_);
        order_ = 0;
        longest_ = INFINITY;
    }

    void get_sens_dky(double time, int) const override {
        if (!catch_up(time))
            throw amici::IntegrationFailure(amici::AMICI_SRHSFUNC_FAIL, time);
        history_.interpolate(order_ + 1, time, next_);
        for (int i = 0; i < n_; ++i)
            for (int p = 0; p < width_; ++p)
                sx_.at(i, p) = next_[i * width_ + p];
    }

  protected:
    void sens_init_1(amici::AmiVectorArray const& sx, amici::AmiVectorArray const& sdx)
        const override {
        n_ = nx(), width_ = nplist(), attempts_ = 0;
        state_ = x_;
        jacobian_ = amici::SUNMatrixWrapper(n_, n_, get_sun_context());
        system_.resize(n_ * n_);
        next_.resize(n_ * width_), guess_.resize(n_ * width_), errors_.resize(width_);
        sens_reinit(sx, sdx);
        set_sens_init_done();
        CVodeWFtolerances(solver_memory_.get(), before_step);
    }

    void get_sens() const override { get_sens_dky(t_, 0); }

    // CVODES knows of no sensitivities.
    void set_non_linear_solver_sens() const override {}
    void set_sens_params(double const*, double const*, int const*) const override {}
    void set_sens_ss_tolerances(double, double const*) const override {}
    void set_sens_err_con(bool) const override {}

  private:
    amici::Model& model() const { return *user_data_.first; }

    double reached() const {
        double time;
        CVodeGetCurrentTime(solver_memory_.get(), &time);
        return time;
    }

    // CVODES asks for its error weights before each step, while it can still interpolate the last.
    static int before_step(N_Vector states, N_Vector weights, void* data) {
        auto self = static_cast<TrailingSolver const*>(static_cast<user_data_type*>(data)->second);
        double const rtol = self->get_relative_tolerance(), atol = self->get_absolute_tolerance();
        double const* x = N_VGetArrayPointer(states);
        double* w = N_VGetArrayPointer(weights);
        for (int i = 0; i < self->n_; ++i)
            w[i] = 1 / (rtol * std::abs(x[i]) + atol);
        return self->catch_up(self->reached()) ? 0 : -1;
    }

    bool catch_up(double time) const {
        double const end = reached();
        while (history_.times[0] < std::min(time, end)) {
            double const now = history_.times[0];
            double const parts = std::ceil((end - now) / longest_);
            double const target = parts > 1 ? now + (end - now) / parts : end;
            if (!(target > now) || ++attempts_ > 4 * get_max_steps())
                return false;
            int order;
            CVodeGetLastOrder(solver_memory_.get(), &order);
            // States at rest take order 1, at which a moving S would crawl.
            order = std::max(order, parts > 2 ? 4 : 2);
            order = std::max(1, std::min(order, history_.size - 1));
            double const error = step(target, order);
            if (error <= 1) {
                history_.push(target, next_);
                order_ = order;
                if (parts > 1)
                    longest_ *= std::clamp(0.9 * std::pow(error, -1.0 / (order + 1)), 1.0, 2.0);
                else
                    longest_ = INFINITY;
            } else {
                longest_ = (target - now) * (error < 30 ? 0.5 : 0.2);
            }
        }
        return true;
    }

    // Leaves -J in system_ and F in next_.
    void linearise(double time) const {
        CVodeGetDky(solver_memory_.get(), time, 0, state_.get_nvector());
        // Integration error must not take a root or a logarithm outside its domain.
        for (int i = 0; i < n_; ++i)
            if (state_[i] < 0 && state_[i] > -10 * get_absolute_tolerance())
                state_[i] = 0;
        model().fJ(time, 0, state_, dx_, dx_, jacobian_.get());
        double const* by_state = jacobian_.data();
        for (int i = 0; i < n_; ++i)
            for (int j = 0; j < n_; ++j)
                system_[i * n_ + j] = -by_state[j * n_ + i];
        model().fdxdotdp(time, state_, dx_);
        std::ranges::fill(next_, 0);
        auto const& by_parameter = model().get_dxdotdp_full();
        if (!by_parameter.capacity())
            return;
        for (int p = 0; p < width_; ++p) {
            int const column = model().plist(p);
            auto const last = by_parameter.get_indexptr(column + 1);
            for (auto k = by_parameter.get_indexptr(column); k < last; ++k)
                next_[by_parameter.get_indexval(k) * width_ + p] = by_parameter.get_data(k);
        }
    }

    // Leaves S(time) in next_, and returns its local error in units of the tolerance.
    double step(double time, int order) const {
        auto const& [times, values, size] = history_;
        int const entries = n_ * width_;
        double span = time - times[0];
        if (size > 1) {
            history_.interpolate(order + 1, time, guess_);
            span = time - times[order];
        } else {
            linearise(times[0]);
            for (int i = 0; i < n_; ++i)
                for (int j = 0; j < n_; ++j)
                    add_scaled(
                        &next_[i * width_], -system_[i * n_ + j], &values[0][j * width_], width_
                    );
            guess_ = values[0];
            add_scaled(guess_.data(), span, next_.data(), entries);
        }
        linearise(time);
        double alpha = 0;
        for (int j = 0; j < order; ++j) {
            alpha += 1 / (time - times[j]);
            double const factor = history_.weight(j, order, time) / (time - times[j]);
            add_scaled(next_.data(), factor, values[j].data(), entries);
        }
        for (int i = 0; i < n_; ++i)
            system_[i * n_ + i] += alpha;
        solve_in_place(system_.data(), next_.data(), n_, width_);
        return distance() / (alpha * span);
    }

    // Of next_ from guess_, as CVODES measures it: the largest weighted norm of a column.
    double distance() const {
        double const rtol = get_relative_tolerance_fsa(), atol = get_absolute_tolerance_fsa();
        std::ranges::fill(errors_, 0);
        for (int i = 0; i < n_; ++i)
            for (int p = 0; p < width_; ++p) {
                double const value = next_[i * width_ + p];
                double const change = value - guess_[i * width_ + p];
                double const error = change / (rtol * std::abs(value) + atol);
                errors_[p] += error * error;
            }
        double largest = 0;
        for (double const error : errors_)
            largest = std::isnan(error) ? INFINITY : std::max(largest, error);
        return std::sqrt(largest / n_);
    }

    bool stops_;
    // AMICI declares all of a solver's methods const.
    mutable int n_ = 0, width_ = 0, order_ = 0;
    mutable long attempts_ = 0;
    mutable double longest_ = INFINITY;
    mutable History history_;
    mutable amici::AmiVector state_;
    mutable amici::SUNMatrixWrapper jacobian_;
    mutable Matrix system_, next_, guess_, errors_;
};

}  // namespace semiquant
