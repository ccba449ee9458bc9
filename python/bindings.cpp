// The module gradwire._core. Documents cross as JSON text, and the package gives them their Python form.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

#include "app/scenario_options.h"
#include "io/files.h"
#include "io/result_writer.h"
#include "io/scenario_reader.h"
#include "report/calibration.h"
#include "report/compare.h"
#include "report/diagnosis.h"
#include "report/explanation.h"
#include "report/html.h"
#include "report/plan.h"
#include "report/result.h"
#include "report/sweep_log.h"
#include "scenario/simulate.h"
#include "sim/cancellation.h"
#include "sim/error.h"
#include "studies/compare.h"
#include "studies/plan.h"
#include "studies/run.h"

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
      .def("warnings", [](const OpenSweep& open) { return compact_json(to_json(open.log.warnings())); });
  module.def("run_sweep_task", [](const std::string& task) {
    return interruptibly([&](const Workers& /*workers*/) { return run_sweep_task(Json::parse(task)); });
  });
  module.def("lost_sweep_task", [](const std::string& task, const std::string& reason) {
    return compact_json(lost_sweep_task(Json::parse(task), reason));
  });
}

// What the package makes a result from: its document, and the text that it prints as.
Json with_text(Json document, const std::string& text) { return {{"document", std::move(document)}, {"text", text}}; }

std::string run_scenario(const std::string& scenario, bool links, bool timeline, bool explain,
                         const std::string& report) {
  const bool draws = !report.empty();
  return interruptibly([&](const Workers& workers) {
    if (draws) require_writable(report);
    const Result result = simulate(
        with_missing_layout(from_python(scenario), workers),
        {.timeline = timeline || draws, .links = links || draws, .explanation = explain, .brief_timeline = !timeline});
    if (draws) write_file(report, run_page("run", result));
    return with_text(to_json(result, {.links = links, .timeline = timeline}), to_text(result));
  });
}

template <class Study>
Json presented(const std::string& name, const Study& study, const std::string& report) {
  const Json document = to_json(study);
  const std::string text = to_text(study);
  if (!report.empty()) write_file(report, study_page(name, answer_of(study), document, text, study.warnings));
  return with_text(document, text);
}

std::string run_study(const std::string& name, const std::string& written, const std::string& report,
                      nb::handle on_progress) {
  const auto work = [&](const Workers& workers) {
    if (!report.empty()) require_writable(report);
    const Json request = from_python(written);
    if (name == "compare") return presented(name, compare(read_comparison_request(request), workers), report);
    if (name == "plan") return presented(name, plan(read_plan_request(request), workers), report);
    if (name == "diagnose") return presented(name, diagnose(read_diagnosis_request(request), workers), report);
    if (name == "explain") {
      const Explanation explanation = explain(read_explanation_request(request), workers);
      return with_text(to_json(explanation), to_text(explanation));
    }
    precondition(name == "calibrate", "the package names a study that there is");
    const Calibration calibration = calibrate(read_calibration_request(request), workers);
    return with_text(to_json(calibration), to_text(calibration));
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
    return compact_json(load_scenario(path, console));
  });
  module.def("run", run_scenario);
  module.def("run_study", run_study);
  add_sweeps(module);
}

}  // namespace
}  // namespace gradwire

NB_MODULE(_core, module) { gradwire::add_all(module); }  // NOLINT(performance-unnecessary-value-param)
