
// Appended to the SWIG interface of each model.

%{
#include "amici/rdata.h"
#include "smooth_run.h"

// AMICI's own accessors hand vectors over one number at a time.
template <class Result> PyObject* as_bytes(Result const& result) {
    auto const bytes = [](std::vector<double> const& numbers) {
        auto const start = reinterpret_cast<char const*>(numbers.data());
        return PyBytes_FromStringAndSize(start, numbers.size() * sizeof(double));
    };
    return Py_BuildValue(
        "NNNNN", bytes(result.y), bytes(result.sy), bytes(result.x), bytes(result.sx),
        bytes(result.sllh)
    );
}
%}

%inline %{
std::unique_ptr<amici::Solver> trailing_solver(bool stops) {
    return std::make_unique<semiquant::TrailingSolver>(stops);
}

PyObject* result_bytes(amici::ReturnData const& result) { return as_bytes(result); }

PyObject* smooth_run_bytes(
    amici::Solver const& solver, amici::ExpData const& data, amici::Model const& model
) {
    auto const run = [&] {
        auto const relock = gsl::finally([thread = PyEval_SaveThread()] {
            PyEval_RestoreThread(thread);
        });
        return semiquant::smooth_run(
            dynamic_cast<semiquant::TrailingSolver const&>(solver), data, model
        );
    };
    return as_bytes(run());
}
%}
