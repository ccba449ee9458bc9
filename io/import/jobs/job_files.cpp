#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "io/import/jobs/commands.h"
#include "io/import/jobs/documents.h"
#include "io/import/jobs/job.h"
#include "io/import/jobs/log.h"
#include "sim/error.h"

namespace gradwire::jobs {
namespace {

enum class Format { kScript, kYaml, kToml, kJson, kLog };

// Line ends as Windows or a progress bar writes them, and what a web page or a word processor puts in.
std::string plain_text(std::string_view text) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kPlain{{{"\r\n", "\n"},
                                                                                        {"\r", "\n"},
                                                                                        {"\u00a0", " "},
                                                                                        {"\u201c", "\""},
                                                                                        {"\u201d", "\""},
                                                                                        {"\u200b", ""},
                                                                                        {"\ufeff", ""}}};
  std::string plain;
  plain.reserve(text.size());
  while (!text.empty()) {
    const bool may_change = text[0] == '\r' || static_cast<unsigned char>(text[0]) > 0x7f;
    const auto* found = may_change
                            ? std::ranges::find_if(kPlain, [&](const auto& one) { return text.starts_with(one.first); })
                            : kPlain.end();
    plain += found == kPlain.end() ? text.substr(0, 1) : found->second;
    text.remove_prefix(found == kPlain.end() ? 1 : found->first.size());
  }
  // As copied from Markdown.
  if (plain.starts_with("```") && trimmed(plain).ends_with("\n```"))
    return plain.substr(plain.find('\n'), plain.rfind("```") - plain.find('\n'));
  return plain;
}

Format format_by_contents(std::string_view text) {
  if (text.starts_with("#!") || contains(text, "\n#SBATCH")) return Format::kScript;
  std::array<int, 5> votes{};
  const Words lines = split(text.substr(0, 1 << 16), "\n");
  for (const std::string& whole : lines) {
    const std::string_view line = trimmed(whole);
    if (line.empty() || line.starts_with('#')) continue;
    const std::string_view word = line.substr(0, std::ranges::find_if_not(line, is_name_letter) - line.begin());
    const std::string_view rest = line.substr(word.size());
    Format vote = Format::kLog;
    if ((is_name(word) && (rest == ":" || rest.starts_with(": "))) || line.starts_with("- ")) vote = Format::kYaml;
    if ((is_name(word) && rest.starts_with(" = ")) ||
        (line.starts_with('[') && line.ends_with(']') && !contains(line, " ")))
      vote = Format::kToml;
    const bool is_command = line.starts_with("--")
                                ? !line.starts_with("---")
                                : training_marks({std::string(word)}) > 0 || word.starts_with("python");
    if (vote == Format::kLog && (is_command || line.ends_with('\\') || word == "export" ||
                                 (is_name(word) && rest.starts_with('=') && !line.ends_with(','))))
      vote = Format::kScript;
    ++votes.at(static_cast<size_t>(vote));
  }
  return static_cast<Format>(std::ranges::max_element(votes) - votes.begin());
}

Format format_of(const std::string& path, std::string_view text) {
  const std::string ending = lower_case(std::filesystem::path(path).extension().string());
  const auto is = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::count(endings, ending) > 0;
  };
  if (is({".sh", ".bash", ".sbatch", ".slurm", ".sub", ".pbs", ".env"})) return Format::kScript;
  if (is({".yaml", ".yml"})) return Format::kYaml;
  if (is({".toml"})) return Format::kToml;
  if (is({".py"})) throw InputError(path + ": Python is not run; give the job's log, or the YAML that it saves");
  // JSON lines are a log.
  if (is({".log", ".out", ".err", ".jsonl"}) || contains(text, "DLLL {") || contains(text, "}\n{")) return Format::kLog;
  if (is({".json"}) || (trimmed(text).starts_with("{") && contains(text.substr(0, 64), "\""))) return Format::kJson;
  SpeedLines speed;
  for (const std::string& line : split(text, "\n")) speed.take(line);
  return speed.has_steps() ? Format::kLog : format_by_contents(text);
}

// Trainer's trainer_state.json and train_results.json.
void add_trainer_results(const Settings& results, JobFiles& job) {
  const auto runtime = results.number({"train_runtime", "log_history.train_runtime"});
  const auto rate = results.number({"train_steps_per_second", "log_history.train_steps_per_second"});
  const double steps = results.number({"global_step"}).value_or(std::round(runtime.value_or(0) * rate.value_or(0)));
  if (!(runtime > 0) || steps < 1 || job.speed.step_s) return;
  job.speed = {.step_s = *runtime / steps,
               .samples_per_s = results.number({"train_samples_per_second", "log_history.train_samples_per_second"}),
               .readings = 1,
               .is_whole_run = true};
}

Settings read_json_settings(const JobFile& file, const std::string& text, JobFiles& job) {
  const Json document = parse_json(text, file.path);
  if (!document.is_object()) throw InputError(file.path + ": it holds no JSON object");
  const auto has = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys, [&](const char* key) { return document.contains(key); });
  };
  const Origin origin{Source::kFile, file.path};
  if (has({"training", "collective"}) && has({"cluster"}))
    throw InputError(file.path + ": this is a scenario; `gradwire run` and --scenario take those");
  if (has({"model_type", "architectures"}) && !has({"base_model"}))
    return settings_of(file.path, "model_config", origin);
  const bool is_results = has({"log_history", "train_runtime"});
  const bool is_deepspeed =
      !is_results && has({"zero_optimization", "train_batch_size", "train_micro_batch_size_per_gpu"});
  Settings settings = settings_of(document, is_deepspeed ? "ds" : "", origin);
  if (is_results) add_trainer_results(settings, job);
  return settings;
}

Settings read_settings(const JobFile& file, std::map<std::string, Words>& variables, JobFiles& job) {
  const std::string text = plain_text(file.text);
  const Format format = format_of(file.path, text);
  if (format != Format::kLog && text.size() > kLargestDocument)
    throw InputError(file.path + ": larger than the limit of 16 MiB for a script or a configuration");
  switch (format) {
    case Format::kScript: return read_script(text, file.path, variables, job.warnings);
    case Format::kYaml: return read_yaml(text, {Source::kFile, file.path});
    case Format::kToml: return read_toml(text, {Source::kFile, file.path});
    case Format::kJson: return read_json_settings(file, text, job);
    case Format::kLog: break;
  }
  TrainingLog log = read_training_log(text, file.path);
  append(job.warnings, log.warnings);
  if (log.speed.readings > 0) job.speed = log.speed;
  if (log.speed.readings == 0)
    job.warnings.push_back({Warning::Code::kIncomplete, file.path + ": it is read as a log, and has no step times"});
  return std::move(log.settings);
}

// NeMo's launcher, and Hydra's overrides for it, put everything under `training`.
void lift_launcher_section(Settings& settings) {
  Settings lifted;
  for (const auto& [name, setting] : settings.all()) {
    if (name.starts_with("training.model.") || name.starts_with("training.trainer."))
      lifted.set(after(name, "training."), setting.values, setting.origin);
  }
  settings.add(lifted);
}

std::optional<Dialect> dialect_of(const Settings& settings) {
  if (settings.has({"model.flavor", "log.mesh", "job.config_file", "training.local_batch_size"}) ||
      settings.has_section("parallelism."))
    return Dialect::kTorchtitan;
  if (settings.has({"train.global_batch_size", "train.micro_batch_size"})) return Dialect::kBridge;
  if (settings.has({"model.micro_batch_size", "model.global_batch_size", "model.encoder_seq_length", "log.nemo"}))
    return Dialect::kNemo;
  if (settings.has({"base_model", "sequence_len"})) return Dialect::kAxolotl;
  if (settings.has({"cutoff_len", "finetuning_type"})) return Dialect::kLlamaFactory;
  if (settings.has({"num_layers", "tensor_model_parallel_size", "global_batch_size"}) ||
      (settings.has({"seq_length"}) && settings.has({"micro_batch_size"})))
    return settings.text({"deepspeed"}, "false") != "false" || settings.has_section("ds.") ? Dialect::kMegatronDeepspeed
                                                                                           : Dialect::kMegatron;
  if (settings.has({"per_device_train_batch_size", "model_name_or_path", "train_batch_size", "train_runtime",
                    "distributed_type"}))
    return Dialect::kTrainer;
  if (settings.has_section("ds.") || settings.has({"log.deepspeed"})) return Dialect::kDeepspeed;
  return {};
}

Words sections_of(Dialect dialect) {
  if (dialect == Dialect::kTorchtitan) return {"parallelism.", "training.", "experimental."};
  if (dialect == Dialect::kNemo) return {"model.overwritten_attributes.", "model.", "model.optim.", "model.data."};
  if (dialect == Dialect::kBridge)
    return {"comm_overlap.", "mixed_precision.", "train.",    "ddp.", "optimizer.", "model.",
            "dist.",         "dataset.",         "tokenizer."};
  return {};
}

}  // namespace

std::string_view title_of(Dialect dialect) {
  constexpr std::array kTitles{"Megatron-LM", "Megatron-DeepSpeed",   "NeMo",          "Megatron-Bridge", "torchtitan",
                               "DeepSpeed",   "Hugging Face Trainer", "LLaMA-Factory", "axolotl"};
  return kTitles.at(static_cast<size_t>(dialect));
}

JobFiles read_job_files(const std::vector<JobFile>& files, const std::map<std::string, std::string>& variables,
                        const Json& given) {
  JobFiles job{.given = std::make_shared<const Json>(given)};
  std::map<std::string, Words> shell;
  for (const auto& [name, value] : variables) {
    shell[name] = {value};
    job.settings.set("env." + name, {value}, {Source::kFile, "--var"});
  }
  for (const JobFile& file : files) job.settings.add(read_settings(file, shell, job));
  resolve_references(job.settings);
  lift_launcher_section(job.settings);
  const std::optional<Dialect> dialect = dialect_of(job.settings);
  if (!dialect)
    throw InputError(
        fmt::format("{}no training job's settings were found; give the script, configuration or log of Megatron-LM, "
                    "NeMo, torchtitan, DeepSpeed, Trainer, LLaMA-Factory or axolotl",
                    files.size() == 1 ? files[0].path + ": " : ""));
  job.dialect = *dialect;
  job.settings.look_under(sections_of(job.dialect));
  return job;
}

}  // namespace gradwire::jobs
