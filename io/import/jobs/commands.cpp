#include "io/import/jobs/commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "io/import/jobs/documents.h"
#include "io/import/jobs/shell.h"
#include "sim/error.h"

namespace gradwire::jobs {
namespace {

// Slurm's and MPI's short flags, whose letter case matters.
std::string long_form(const std::string& word) {
  static const std::map<std::string, std::string> kLong{
      {"-N", "--nodes"}, {"-n", "--ntasks"}, {"-np", "--ntasks"}, {"-G", "--gpus"}, {"-C", "--constraint"}};
  const size_t digits = std::min(word.find_first_of("0123456789="), word.size());
  const auto found = kLong.find(word.substr(0, digits));
  if (found == kLong.end()) return word;
  return digits == word.size() ? found->second : found->second + '=' + std::string(trimmed(word.substr(digits), "="));
}

bool is_assignment(std::string_view word) {
  const std::string_view name = trimmed(word.substr(0, word.find('=')), "+");
  return contains(word, "=") && !name.empty() &&
         std::ranges::all_of(name, [](char letter) { return is_name_letter(letter) || letter == '.'; });
}

void add_flag(const std::string& name, Words values, const Origin& origin, Settings& settings) {
  const size_t leaf = name.rfind('.') + 1;
  const std::string_view start = std::string_view(name).substr(leaf, 3);
  if (start == "no-" || start == "no_")
    return settings.set(name.substr(0, leaf) + name.substr(leaf + 3), {"false"}, origin);
  settings.set(name, std::move(values), origin);
}

// What Slurm would tell the script of its allocation.
void add_slurm_variables(const Settings& directives, std::map<std::string, Words>& variables) {
  const auto offer = [&](std::initializer_list<const char*> names, std::optional<int64_t> value) {
    for (const char* name : names) {
      if (value) variables.try_emplace(name, Words{std::to_string(*value)});
    }
  };
  const auto nodes = directives.count_if_known({"nodes"});
  const auto tasks_per_node = directives.count_if_known({"ntasks_per_node"});
  offer({"SLURM_NNODES", "SLURM_JOB_NUM_NODES"}, nodes);
  offer({"SLURM_NTASKS_PER_NODE"}, tasks_per_node);
  offer({"SLURM_NTASKS", "SLURM_NPROCS"},
        nodes && tasks_per_node ? *nodes * *tasks_per_node : directives.count_if_known({"ntasks"}));
  offer({"SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"}, directives.count_if_known({"slurm.gpus_per_node"}));
}

Settings read_directives(const std::string& text, const Origin& origin) {
  Settings directives;
  for (const std::string& line : split(text, "\n")) {
    if (line.starts_with("#SBATCH")) add_command(split(line.substr(0, line.find('#', 1))), origin, directives);
  }
  // As in gpu:h100:8.
  const Setting* request = directives.find({"gpus_per_node", "gres"});
  if (request != nullptr && !request->values.empty())
    directives.set("slurm.gpus_per_node", {request->values[0].substr(request->values[0].rfind(':') + 1)}, origin);
  return directives;
}

Words training_command(const Script& script, const std::string& file, Warnings& warnings) {
  std::vector<Words> commands(1);  // The first is for flags that are listed without a command.
  for (const Words& command : script.commands) {
    if (command[0].starts_with("--")) {
      commands[0].insert(commands[0].end(), command.begin(), command.end());
    } else {
      commands.push_back(command);
    }
  }
  const Words& best = *std::ranges::max_element(commands, {}, training_marks);
  const int marks = training_marks(best);
  if (marks == 0) return {};
  if (std::ranges::any_of(commands,
                          [&](const Words& other) { return training_marks(other) == marks && other != best; }))
    warnings.push_back({Warning::Code::kAssumed, file + ": it starts several runs, and the first is read"});
  if (&best != commands.data() && training_marks(commands[0]) > 0)
    warnings.push_back(
        {Warning::Code::kFinding,
         fmt::format("{}: {} begins a line of its own, so the trainer does not get it; a backslash may be "
                     "missing before it, or be followed by a comment",
                     file, commands[0][0])});
  return best;
}

void warn_of_unread(const Script& script, const Words& command, const std::string& file, Warnings& warnings) {
  Words unknown;
  for (size_t i = 1; i < command.size(); ++i) {
    const bool is_value = command[i - 1].starts_with('-') && !contains(command[i - 1], "=");
    const std::string name = lower_case(command[i]);
    if (name.starts_with("${") && name.ends_with('}') && (!is_value || contains(name, "arg") || contains(name, "opt")))
      unknown.push_back(command[i]);
  }
  if (!unknown.empty())
    warnings.push_back({Warning::Code::kAssumed,
                        fmt::format("{}: nothing sets {}, so it adds no flags; --var NAME=VALUE sets a variable", file,
                                    fmt::join(unknown, ", "))});
  for (const Words& other : script.commands) {
    if ((other[0] == "source" || other[0] == ".") && other.size() > 1 && other[1].ends_with(".sh") &&
        !contains(other[1], "conda"))
      warnings.push_back(
          {Warning::Code::kAssumed,
           fmt::format("{}: {} is not opened; if it sets the job's variables, name it before this script", file,
                       other[1])});
  }
}

}  // namespace

int training_marks(const Words& command) {
  static constexpr std::array kMarks{
      "torchrun",     "torch.distributed", "deepspeed",  "accelerate",   "llamafactory",    "axolotl",
      "run_train.sh", "batch_size",        "num_layers", "parallel",     "config_file",     "name_or_path",
      "seq_len",      "hidden_size",       "nproc_per",  "model.flavor", "trainer.devices", "trainer.num_nodes"};
  if (command.empty() || command[0].starts_with("pip")) return 0;
  return static_cast<int>(std::ranges::count_if(command, [](std::string word) {
    word.resize(std::min(word.find('='), word.size()));
    std::ranges::replace(word, '-', '_');
    const std::string_view leaf = std::string_view(word).substr(word.rfind('/') + 1);
    return std::ranges::any_of(kMarks, [&](const char* mark) { return contains(leaf, mark); });
  }));
}

void add_command(const Words& command, const Origin& origin, Settings& settings) {
  for (size_t at = 0; at < command.size();) {
    const std::string word = long_form(command[at++]);
    const std::string name(trimmed(word.substr(0, word.find('=')), "-+"));
    if (contains(word, "=") && (word.starts_with("--") || is_assignment(word))) {
      const bool is_variable = is_name(name) && !word.starts_with('-') && lower_case(name) != name;
      settings.set(is_variable ? "env." + name : name, {std::string(after(word, "="))}, origin);
    } else if (word.starts_with("--")) {
      Words values;
      const auto is_value = [](const std::string& next) {
        return as_number(next) || (!next.starts_with('-') && !is_assignment(next));
      };
      while (at < command.size() && is_value(command[at])) values.push_back(command[at++]);
      add_flag(name, std::move(values), origin, settings);
    }
  }
}

Settings read_script(const std::string& text, const std::string& file, std::map<std::string, Words>& variables,
                     Warnings& warnings) {
  Settings settings = read_directives(text, {Source::kFile, file});
  add_slurm_variables(settings, variables);
  const Script script = follow_script(text, file, variables);
  append(warnings, script.warnings);
  variables = script.variables;
  for (const auto& [name, values] : variables) {
    if (!values.empty()) settings.set("env." + name, values, {Source::kFile, file});
  }
  // Scripts for Megatron-DeepSpeed write their JSON as they go.
  for (const std::string& document : script.documents) {
    if (!trimmed(document).starts_with('{') || !contains(document, "batch_size")) continue;
    try {
      settings.add(settings_of(parse_json(document, file), "ds", {Source::kFile, file}));
    } catch (const InputError&) {
      warnings.push_back(
          {Warning::Code::kAssumed, file + ": the JSON that it writes could not be worked out; name that file too"});
    }
  }
  const Words command = training_command(script, file, warnings);
  if (command.empty()) return settings;
  warn_of_unread(script, command, file, warnings);
  add_command(command, {Source::kCommand, file}, settings);
  settings.set("script", {file}, {Source::kCommand, file});
  return settings;
}

}  // namespace gradwire::jobs
