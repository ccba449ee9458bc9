#include "io/import/jobs/log.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "io/import/jobs/commands.h"
#include "io/import/jobs/documents.h"
#include "io/import/jobs/log_sentences.h"
#include "sim/error.h"

namespace gradwire::jobs {
namespace {

constexpr size_t kLongestLine = 1 << 16;

std::string without_colours(std::string_view line) {
  std::string plain;
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '\x1b') {
      at = std::min(line.find_first_not_of("[0123456789;?", at + 1), line.size());
    } else {
      plain += line[at];
    }
  }
  return plain;
}

// What a launcher puts before each line of one rank: " 3: ", "[rank3]:" or "host: ".
std::string_view rank_prefix(std::string_view line) {
  const size_t colon = line.find(':');
  const std::string_view label = trimmed(line.substr(0, colon));
  const bool is_label = colon != std::string_view::npos && !label.empty() && !contains(label, " ") &&
                        (label.ends_with(']') || line.substr(colon + 1, 1) == " ");
  return is_label ? line.substr(0, colon + 1) : "";
}

// The `key: value` lines of YAML or indented JSON inside a log. Other output cuts into those, so no parser could take
// them.
class IndentedBlock {
 public:
  IndentedBlock(std::string_view rank, std::string section) : rank_(rank), section_(std::move(section)) {}

  // Returns false once the block is over.
  bool take(std::string_view line, const Origin& origin, Settings& settings) {
    constexpr size_t kDeepest = 32;
    constexpr int kMostStrayLines = 8;
    if (!line.starts_with(rank_)) return true;
    line.remove_prefix(rank_.size());
    const std::string_view text = trimmed(line);
    if (line.starts_with('}') || line.starts_with(" }")) return false;
    if (text.starts_with("- ") && !open_.empty()) return add_item(text.substr(2), origin, settings), true;
    const std::string_view key = trimmed(text.substr(0, text.find(':')), "\"'");
    if (!contains(text, ":") || !is_name(key)) return line.starts_with("   ") || ++stray_lines_ < kMostStrayLines;
    const size_t indent = line.find_first_not_of(' ');
    while (!open_.empty() && open_.back().first >= indent) open_.pop_back();
    if (open_.size() == kDeepest) return false;
    open_.emplace_back(indent,
                       (open_.empty() ? section_ : open_.back().second + '.') + std::string(key.substr(0, 128)));
    const std::string_view value = trimmed(after(text, ":"), " ,\"'");
    if (!value.empty() && value != "{" && value != "[") settings.set(open_.back().second, {std::string(value)}, origin);
    items_.clear();
    return true;
  }

 private:
  void add_item(std::string_view item, const Origin& origin, Settings& settings) {
    constexpr size_t kMostItems = 256;
    if (items_.size() == kMostItems) return;
    items_.emplace_back(item);
    settings.set(open_.back().second, items_, origin);
  }

  std::string rank_;
  std::string section_;
  std::vector<std::pair<size_t, std::string>> open_;  // Each enclosing key's indent and full name.
  Words items_;
  int stray_lines_ = 0;
};

std::optional<std::string> section_opened_by(std::string_view line) {
  if (contains(line, "Experiment configuration") || contains(line, "Task Configuration")) return "";
  if (contains(line, "axolotl") && line.ends_with("config:")) return "";
  if (!line.ends_with('{')) return {};
  if (contains(line, "Model config ")) return "hf.";
  if (contains(line, "json = {")) return "ds.";
  if (contains(line, "Running with configs")) return "";
  return contains(line, "Building ") ? std::optional("shape.") : std::nullopt;
}

// DeepSpeed prints its settings under other names than its JSON has.
std::string deepspeed_name(const std::string& printed) {
  static const std::map<std::string, std::string> kNames{{"zero_optimization_stage", "zero_optimization.stage"},
                                                         {"fp16_enabled", "fp16.enabled"},
                                                         {"bfloat16_enabled", "bf16.enabled"}};
  return "ds." + (kNames.contains(printed) ? kNames.at(printed) : printed);
}

class LogReader {
 public:
  explicit LogReader(const std::string& file) : origin_{Source::kLog, file} {}

  void take(std::string_view line) {
    if (speed_.has_steps() && starts_run(line)) start_again();
    speed_.take(line);
    if (const auto section = section_opened_by(line)) {
      // Several ranks may print the same at once; one is followed to its end.
      if (!block_ || line.starts_with(block_rank_)) block_.emplace(block_rank_ = rank_prefix(line), *section);
    } else if (block_ && !block_->take(line, origin_, settings_)) {
      block_.reset();
    }
    add_sentence(line, origin_, settings_);
    if (contains(line, "\"PARAMETER\"")) return add_parameters(line);
    if (contains(line, " --")) add_logged_command(line);
    if (contains(line, "=")) add_python_arguments(line);
    add_dotted_row(line);
  }

  TrainingLog finish() {
    const bool has_steps = speed_.has_steps();
    TrainingLog log = has_steps || !earlier_ ? TrainingLog{settings_, speed_.speed()} : *earlier_;
    if (earlier_runs_ + int{has_steps} > 1)
      log.warnings.push_back({Warning::Code::kAssumed, fmt::format("{}: it holds {} runs, and the last is read",
                                                                   origin_.file, earlier_runs_ + int{has_steps})});
    return log;
  }

 private:
  static bool starts_run(std::string_view line) {
    static constexpr std::array kStarts{
        "using world size",   "Starting job", "device mesh with",  "Experiment configuration",
        "Task Configuration", "cmd = ",       "Running training *"};
    return std::ranges::any_of(kStarts, [&](const char* start) { return contains(line, start); });
  }

  void start_again() {
    earlier_ = {std::exchange(settings_, {}), std::exchange(speed_, {}).speed()};
    ++earlier_runs_;
  }

  // NeMo's dllogger: one JSON object with keys such as "cfg/optim/name".
  void add_parameters(std::string_view line) {
    try {
      const Json record = parse_json(line.substr(std::min(line.find('{'), line.size())), origin_.file);
      const Settings all = settings_of(record, "", origin_);
      for (const auto& [name, setting] : all.all()) {
        std::string key = "model." + std::string(after(name, "cfg/"));
        std::ranges::replace(key, '/', '.');
        settings_.set(key, setting.values, origin_);
      }
    } catch (const InputError&) {
      return;  // Another rank's text cut into it.
    }
  }

  void add_logged_command(std::string_view line) {
    Words words = split(line);
    for (std::string& word : words) word = std::string(trimmed(word, "'\";"));
    // A shell's trace also shows commands that only prepare the run.
    if (training_marks(words) >= 2) add_command(words, {Source::kCommand, origin_.file}, settings_);
  }

  // `name=value` as Python prints a dataclass, on one line or each on its own.
  void add_python_arguments(std::string_view line) {
    if (contains(line, "zero_config ")) return add_zero_config(line);
    const std::string_view own = trimmed(line.substr(rank_prefix(line).size()));
    const bool is_row = own.ends_with(',') && is_name(own.substr(0, own.find('=')));
    const bool is_shape = contains(line, "Args(") && contains(line, "Building ");
    if (!is_row && !is_shape && !contains(line, "Config(") && !contains(line, "Arguments(") &&
        !contains(line, "Namespace("))
      return;
    if (is_row)
      return settings_.set(own.substr(0, own.find('=')), {std::string(trimmed(after(own, "="), ",'\""))}, origin_);
    for (const std::string& pair : split(line, " (),")) {
      const std::string name = pair.substr(0, pair.find('='));
      if (contains(pair, "=") && is_name(name))
        settings_.set((is_shape ? "shape." : "") + name, {std::string(trimmed(after(pair, "="), "'\""))}, origin_);
    }
  }

  void add_zero_config(std::string_view line) {
    for (const std::string key : {"overlap_comm", "reduce_bucket_size", "offload_param", "offload_optimizer"}) {
      const std::string_view rest = after(line, ' ' + key + '=');
      const std::string value(rest.substr(0, rest.find(' ')));
      if (value.empty()) continue;
      const bool is_offload = key.starts_with("offload");
      const char* device = contains(value, "cpu") || contains(value, "nvme") ? "cpu" : "none";
      settings_.set("ds.zero_optimization." + key + (is_offload ? ".device" : ""), {is_offload ? device : value},
                    origin_);
    }
  }

  // "name ...... value". A name too long for the dots to fit has none.
  void add_dotted_row(std::string_view line) {
    const bool is_deepspeed = contains(line, "[config.py:");
    if (contains(line, "--- arguments ---") || contains(line, "end of arguments"))
      in_arguments_ = !contains(line, "end of");
    if (!is_deepspeed && !in_arguments_ && !contains(line, " ...")) return;
    const Words words = split(line);
    const auto dots = std::ranges::find_if(words, [](const std::string& word) { return trimmed(word, ".").empty(); });
    if (words.size() < 2 || dots == words.begin() || dots == words.end() - 1) return;
    const auto value = dots == words.end() ? dots - 1 : dots + 1;
    const std::string& name = dots == words.end() ? words[words.size() - 2] : dots[-1];
    if (!is_name(name)) return;
    settings_.set(is_deepspeed ? deepspeed_name(name) : name, {fmt::format("{}", fmt::join(value, words.end(), " "))},
                  origin_);
  }

  Origin origin_;
  Settings settings_;
  SpeedLines speed_;
  std::optional<IndentedBlock> block_;
  std::string block_rank_;
  bool in_arguments_ = false;
  std::optional<TrainingLog> earlier_;
  int earlier_runs_ = 0;
};

}  // namespace

TrainingLog read_training_log(std::string_view text, const std::string& file) {
  LogReader reader(file);
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find('\n', at), text.size());
    const std::string line = without_colours(text.substr(at, std::min(end - at, kLongestLine)));
    reader.take(std::string_view(line).substr(0, line.find_last_not_of(" \t") + 1));
    at = end + 1;
  }
  return reader.finish();
}

}  // namespace gradwire::jobs
