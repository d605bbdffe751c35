// A run without events or a steady state, which needs little of AMICI's bookkeeping. That reads
// the CPU clock and copies the whole state at each time, a third of a small model's run.
#pragma once

#include <cmath>
#include <limits>
#include <memory>
#include <vector>

#include <amici/edata.h>
#include <amici/model.h>

#include "trailing_solver.h"

namespace semiquant {

// As in AMICI's ReturnData: by time, then by parameter, then by output or state.
struct Trajectory {
    std::vector<double> y, sy, x, sx, sllh;
};

inline gsl::span<double> extend(std::vector<double>& numbers, int count) {
    numbers.resize(numbers.size() + count);
    return gsl::make_span(numbers).last(count);
}

inline Trajectory smooth_run(
    TrailingSolver solver, amici::ExpData const& data, amici::Model const& prototype
) {
    std::unique_ptr<amici::Model> const model(prototype.clone());
    amici::ConditionContext const condition(model.get(), &data);
    bool const forward = solver.get_sensitivity_order() != amici::SensitivityOrder::none;
    bool const states = solver.get_return_data_reporting_mode() == amici::RDataReporting::full;
    int const n = model->nx_solver, width = model->nplist();
    double reached = model->t0();
    amici::AmiVector x(n, solver.get_sun_context()), dx(x);
    amici::AmiVectorArray sx(n, width, solver.get_sun_context());
    std::vector<int> roots;
    model->initialize(reached, x, dx, sx, sx, forward, roots);
    solver.setup(reached, model.get(), x, dx, sx, sx);

    Trajectory result;
    for (double const time : model->get_timepoints()) {
        // CVODES refuses a first step that is lost in rounding.
        if (time - reached > 4 * std::numeric_limits<double>::epsilon() * std::abs(time))
            solver.advance(reached = time);
        auto const& state = solver.get_state(reached);
        model->get_observable(extend(result.y, model->ny), time, state);
        if (states)
            std::ranges::copy(state.get_vector(), extend(result.x, n).begin());
        if (!forward)
            continue;
        auto const& slopes = solver.get_state_sensitivity(reached);
        auto const responses = extend(result.sy, width * model->ny);
        model->get_observable_sensitivity(responses, time, state, slopes);
        for (int p = 0; states && p < width; ++p)
            std::ranges::copy(slopes[p].get_vector(), extend(result.sx, n).begin());
    }
    return result;
}

}  // namespace semiquant
