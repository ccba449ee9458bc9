// The module gradwire._core. Documents cross as JSON text, and the package gives them their Python form.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

#include "app/scenario_options.h"
#include "report/compare.h"
#include "report/html.h"
#include "report/plan.h"
#include "report/result.h"
#include "report/sweep_log.h"
#include "report/validation.h"
#include "scenario/files.h"
#include "scenario/simulate.h"
#include "sim/cancellation.h"
#include "sim/error.h"
#include "studies/compare.h"
#include "studies/plan.h"
#include "studies/run.h"
#include "validate/calibrate.h"

namespace nb = nanobind;

namespace gradwire {
namespace {

Json from_python(const std::string& text) { return parse_json(text, "the input"); }
// Does the work on another thread. This one waits without the GIL, and takes it now and then to pass on the progress
// and to run signal handlers. If either raises, the work is cancelled.
std::string interruptibly(const std::function<Json(const Workers&)>& work, int threads = 0,
                          nb::handle on_progress = {}) {
  std::atomic<bool> is_cancelled = false;
  std::atomic<size_t> done = 0;
  std::atomic<size_t> total = 0;
  const nb::gil_scoped_release released;
  std::future<std::string> result = std::async(std::launch::async, [&] {
    const CancellationScope scope(&is_cancelled);
    return compact_json(work({threads, [&](size_t now, size_t all) { total = all, done = now; }}));
  });
  try {
    for (bool is_over = false; !is_over;) {
      is_over = result.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
      const nb::gil_scoped_acquire held;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (on_progress.is_valid() && total > 0) on_progress(done.load(), total.load());
    }
  } catch (...) {
    is_cancelled = true;
    throw;
  }
  return result.get();
}

// A message may quote bytes of the user's file that are not UTF-8.
template <class Error>
void add_exception(nb::module_& module, const std::string& name, const char* doc, PyObject* base) {
  PyObject* type = PyErr_NewExceptionWithDoc(("gradwire." + name).c_str(), doc, base, nullptr);
  module.attr(name.c_str()) = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          const std::string text = error.what();
          const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
          PyErr_SetObject(static_cast<PyObject*>(python_type), message.ptr());
        }
      },
      type);
}

struct OpenSweep {
  OpenSweep(const std::string& scenario, const std::string& grid, const std::vector<std::string>& columns,
            const std::string& path)
      : sweep(from_python(scenario), from_python(grid), columns), log(sweep, path) {}

  Sweep sweep;
  SweepLog log;
};

void add_sweeps(nb::module_& module) {
  nb::class_<OpenSweep>(module, "Sweep")
      .def(nb::init<const std::string&, const std::string&, const std::vector<std::string>&, const std::string&>())
      .def("size", [](const OpenSweep& open) { return open.sweep.size(); })
      .def("pending", [](const OpenSweep& open) { return open.log.pending(); })
      .def("task", [](const OpenSweep& open, size_t point) { return compact_json(open.sweep.task(point)); })
      .def("add",
           [](OpenSweep& open, size_t point, const std::string& rows) { open.log.add(point, Json::parse(rows)); })
      .def("run_pending",
           [](OpenSweep& open, int threads, nb::handle on_progress) {
             interruptibly([&](const Workers& workers) { return open.log.run_pending(workers), Json(); }, threads,
                           on_progress);
           })
      .def("finish", [](OpenSweep& open) { open.log.finish(); })
      .def("close", [](OpenSweep& open) { open.log.close(); })
      .def("rows", [](const OpenSweep& open) { return compact_json(open.log.rows()); })
      .def("warnings", [](const OpenSweep& open) { return compact_json(open.log.warnings()); });
  module.def("run_sweep_task", [](const std::string& task) {
    return interruptibly([&](const Workers& /*workers*/) { return run_sweep_task(Json::parse(task)); });
  });
  module.def("lost_sweep_task", [](const std::string& task, const std::string& reason) {
    return compact_json(lost_sweep_task(Json::parse(task), reason));
  });
}

std::string run_scenario(const std::string& scenario, bool links, bool timeline, bool explain,
                         const std::string& report) {
  const bool draws = !report.empty();
  return interruptibly([&](const Workers& workers) {
    if (draws) require_writable(report);
    const Json result = simulate(
        with_missing_layout(from_python(scenario), workers),
        {.timeline = timeline || draws, .links = links || draws, .explanation = explain, .brief_timeline = !timeline});
    if (draws) write_file(report, html_report("run", result, result_text(result)));
    return without_extras(result, {.timeline = timeline, .links = links});
  });
}

struct Study {
  Json (*work)(const Json& request, const Workers& workers);
  std::string (*text)(const Json& result);
};

Study study_named(const std::string& name) {
  return std::map<std::string, Study>{{"calibrate", {calibrate, calibration_text}},
                                      {"compare", {compare, comparison_text}},
                                      {"plan", {plan, plan_text}}}
      .at(name);
}

std::string run_study(const std::string& name, const std::string& request, const std::string& report,
                      nb::handle on_progress) {
  const Study study = study_named(name);
  const auto work = [&](const Workers& workers) {
    if (!report.empty()) require_writable(report);
    Json result = study.work(from_python(request), workers);
    if (!report.empty()) write_file(report, html_report(name, result, study.text(result)));
    return result;
  };
  return interruptibly(work, 0, on_progress);
}

Console standard_console() { return {std::cin, std::cout, std::cerr, isatty(STDERR_FILENO) != 0}; }

int run_main(const std::vector<nb::bytes>& raw_arguments) {
  std::vector<std::string> arguments;
  arguments.reserve(raw_arguments.size());
  for (const nb::bytes& argument : raw_arguments) arguments.emplace_back(argument.c_str(), argument.size());
  const nb::gil_scoped_release released;
  Console console = standard_console();
  return run_command_line(arguments, console);
}

void add_all(nb::module_& module) {
  module.attr("version") = GRADWIRE_VERSION;
  add_exception<InputError>(module, "InputError", "Bad input. The message names the key, the value and the fix.",
                            PyExc_ValueError);
  add_exception<SimulationError>(module, "SimulationError", "The input was valid, but the simulation could not finish.",
                                 PyExc_RuntimeError);
  module.def("main", run_main);
  module.def("read_scenario", [](const std::string& path) {
    Console console = standard_console();
    return compact_json(read_scenario(path, console));
  });
  module.def("run", run_scenario);
  module.def("result_text", [](const std::string& result) { return result_text(Json::parse(result)); });
  module.def("run_study", run_study);
  module.def("study_text", [](const std::string& name, const std::string& result) {
    return study_named(name).text(Json::parse(result));
  });
  add_sweeps(module);
}

}  // namespace
}  // namespace gradwire

NB_MODULE(_core, module) { gradwire::add_all(module); }  // NOLINT(performance-unnecessary-value-param)
