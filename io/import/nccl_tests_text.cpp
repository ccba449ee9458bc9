#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>
#include <utility>

#include "io/import/log_run.h"

// Launchers put any prefix before a line and NCCL prints into the middle of rows, so this goes by words, not columns.
// A row is trusted only where its size, time and algbw agree, which also tells a root from a time.
namespace gradwire {
namespace {

using LogWords = std::span<const std::string>;

constexpr double kMostLogRanks = 1 << 20;

std::optional<double> log_number(std::string_view word) {
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

bool is_all_digits(std::string_view word) {
  return !word.empty() && word.size() < 19 && word.find_first_not_of("0123456789") == std::string_view::npos;
}

// The length of the space that the text begins with, or 0. A web page or a chat turns spaces into all of these.
size_t space_length(std::string_view text) {
  for (const std::string_view space :
       {"\u00a0", "\u2002", "\u2003", "\u2007", "\u2009", "\u202f", "\u3000", "&nbsp;"}) {
    if (text.front() == space.front() && text.starts_with(space)) return space.size();
  }
  return std::isspace(static_cast<unsigned char>(text.front())) != 0 ? 1 : 0;
}

// mpirun's "[1,0]<stdout>:" at the start of a line, or nothing.
std::string_view launcher_tag(std::string_view line) {
  constexpr std::string_view kEnd = "]<stdout>:";
  const size_t end = line.starts_with('[') ? line.substr(0, line.find(' ')).find(kEnd) : std::string_view::npos;
  return end == std::string_view::npos ? "" : line.substr(0, end + kEnd.size());
}

// Without colour codes. mpirun's tags touch the first word, so they end one. It repeats a line's tag wherever it read
// a new block of output, even inside a word.
Names words_of_line(std::string_view line) {
  const std::string_view tag = launcher_tag(line);
  Names words(1);
  for (size_t i = 0; i < line.size(); ++i) {
    if (!tag.empty() && line.substr(i).starts_with(tag)) {
      i += tag.size() - 1;
      continue;
    }
    if (line[i] == '\x1b') {
      i = std::min(line.find('m', i), line.size());
      continue;
    }
    const size_t space = space_length(line.substr(i));
    const bool is_space = space > 0;
    if (!is_space) words.back() += line[i];
    i += is_space ? space - 1 : 0;
    const bool ends_word = is_space || words.back().ends_with(">:") || words.back().ends_with("]:");
    if (ends_word && !words.back().empty()) words.emplace_back();
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

size_t index_of_word(LogWords words, std::string_view word) { return std::ranges::find(words, word) - words.begin(); }
bool has_word(LogWords words, std::string_view word) { return index_of_word(words, word) < words.size(); }

std::string word_after(LogWords words, std::string_view word, size_t distance = 1) {
  const size_t index = index_of_word(words, word) + distance;
  return index < words.size() ? words[index] : "";
}

int count_after(LogWords words, std::string_view word, int fallback) {
  const std::string number = word_after(words, word);
  return is_all_digits(number) && number.size() < 8 ? std::stoi(number) : fallback;
}

// Where "host:pid:tid [0] NCCL INFO ..." or "NCCL version ..." begins.
size_t start_of_debug(LogWords words) {
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (!words[i].ends_with("NCCL")) continue;
    if (words[i + 1] == "version") return i;
    if (words[i + 1] != "INFO" && words[i + 1] != "WARN" && words[i + 1] != "TRACE") continue;
    size_t start = i;
    while (start > 0 && std::ranges::count(words[start], ':') < 2) --start;
    return start;
  }
  return words.size();
}

// The index of a row's size, or the end.
size_t start_of_row(LogWords words) {
  for (size_t i = 0; i + 2 < words.size() && !words[i].starts_with('#'); ++i) {
    if (is_all_digits(words[i]) && is_all_digits(words[i + 1]) && element_bytes_of(words[i + 2]) > 0) return i;
  }
  return words.size();
}

struct TimedGroup {
  size_t start;
  double seconds;
  double algbw;
  double busbw;
  std::string check;  // "0", "N/A", "2e-07", ...
};

class NcclTestsParser {
 public:
  std::vector<LogRun> parse(std::string_view text) {
    const char ending = text.find('\n') == std::string_view::npos ? '\r' : '\n';
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find(ending));
      text.remove_prefix(std::min(text.size(), line.size() + 1));
      read_line(words_of_line(line));
    }
    end_run();
    return std::move(runs_);
  }

 private:
  void read_line(LogWords words) {
    const size_t debug = start_of_debug(words);
    const LogWords own = words.first(debug);
    const size_t start = start_of_row(own);
    const bool is_comment = std::ranges::any_of(own, [](const std::string& word) { return word.starts_with('#'); });
    if (word_after(words, "Test", 2) == "failure" && run_.failure.empty())
      run_.failure =
          fmt::format("{:.200}", fmt::format("{}", fmt::join(words.subspan(index_of_word(words, "Test")), " ")));
    if (start < own.size()) {
      end_row();
      row_.assign(own.begin() + start, own.end());
    } else if (!row_.empty() && !is_comment) {
      std::ranges::copy_if(own, std::back_inserter(row_), [](const std::string& word) { return !word.ends_with(':'); });
    } else {
      end_row();
      read_comment(own);
    }
    if (debug == words.size()) return end_row();
    // The rest of the row follows on a later line. Its last word may have run into the debug line's first.
    if (start < own.size()) row_.push_back(words[debug]);
    read_debug(words.subspan(debug));
  }

  void read_debug(LogWords words) {
    const std::string version = word_after(words, "version");
    if (word_after(words, "NCCL") == "version" || word_after(words, "INFO") == "NCCL") {
      if (version.starts_with("2.")) run_.nccl_version = version.substr(0, version.find_first_not_of("0123456789."));
    }
    const std::string variable = word_after(words, "INFO");
    if (variable.starts_with("NCCL_") && word_after(words, variable) == "set" && has_word(words, "environment")) {
      std::string value = word_after(words, "to");
      if (value.ends_with('.')) value.pop_back();
      if (!value.empty()) run_.env[variable] = value;
    }
    // One rank that falls back is enough to slow all.
    if (word_after(words, "Using") == "network" && run_.network != "Socket")
      run_.network = word_after(words, "network");
    const std::string path = word_after(words, "via");
    const std::string host = words.front().substr(0, words.front().find(':'));
    // A host that has GPUDirect still leaves it out for some connections.
    if (path.starts_with("NET/"))
      is_direct_by_host_[host] |=
          std::ranges::any_of(words, [](const auto& word) { return word.find("/GDRDMA") != word.npos; });
    if (word_after(words, "Direct") == "RDMA")
      may_be_direct_ = may_be_direct_.value_or(false) || has_word(words, "Enabled");
    if (path == "SHM" || path.starts_with("SHM/") || (path == "direct" && has_word(words, "shared")))
      run_.uses_shared_memory = true;
    if (word_after(words, "NVLS") == "multicast" && word_after(words, "is") == "not") run_.lacks_nvls = true;
    if (has_word(words, "NET/IB") && has_word(words, "Using") && has_word(words, "OOB")) read_rdma_ports(words);
  }

  // "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [RO]; OOB eth0:10.0.0.1<0>"
  void read_rdma_ports(LogWords words) {
    const LogWords list = words.first(index_of_word(words, "OOB"));
    const auto is_port = [](const std::string& word) {
      return word.find(':') != word.npos && (word.find("/IB") != word.npos || word.find("/RoCE") != word.npos) &&
             !word.starts_with("NET/");
    };
    const int ports = static_cast<int>(std::ranges::count_if(list, is_port));
    if (ports == 0) return;
    run_.rdma_ports = std::min(ports, run_.rdma_ports.value_or(ports));
    const bool is_relaxed = std::ranges::any_of(list, [](const auto& word) { return word.starts_with("[RO]"); });
    run_.relaxed_ordering = run_.relaxed_ordering.value_or(true) && is_relaxed;
  }

  void read_comment(LogWords words) {
    if (has_word(words, "concluded:")) return;
    const bool is_header = has_word(words, "algbw") && has_word(words, "busbw");
    const bool is_rank = has_word(words, "Rank") && has_word(words, "on") && has_word(words, "device");
    const auto program = std::ranges::find_if(words, [](const auto& word) { return !op_of_program(word).empty(); });
    const bool is_banner = word_after(words, "nccl-tests") == "version";
    const bool is_simulated = word_after(words, "Simulated", 2) == "on";
    if (!run_.rows.empty() && (is_header || is_rank || is_banner || is_simulated || has_word(words, "nThread")))
      end_run();

    // A name after a table may be the next run's command line, or a crash of this one.
    if (program != words.end()) named_op_ = op_of_program(*program);
    if (has_word(words, "nThread"))
      run_.gpus_per_process =
          std::clamp(count_after(words, "nThread", 1), 1, 128) * std::clamp(count_after(words, "nGpus", 1), 1, 128);
    replays_graph_ = replays_graph_ || (has_word(words, "nThread") && count_after(words, "graph:", 0) > 0);
    blocks_ = blocks_ || word_after(words, "Blocking") == "Enabled:";
    if (is_rank) read_rank(words);
    if (is_simulated) {
      named_op_ = word_after(words, "Simulated");
      run_.ranks = count_after(words, "on", 0);
    }
    if (is_header) {
      run_.lacks_root_column = !has_word(words, "root");
      unit_ = has_word(words, "bytes") && has_word(words, "N") ? 1e-3 : 1e-6;
      prints_cpu_time_ = has_word(words, "cputime");
    }
    if (has_word(words, "bounds") || has_word(words, "Avg")) run_.lacks_ending = false;
    if (has_word(words, "bounds") && has_word(words, "FAILED")) run_.has_wrong_values = true;
    for (const std::string& word : words) {
      const std::string code = word.substr(word.find('=') + 1);
      if (word.starts_with("nccl-library=") && is_all_digits(code))
        run_.nccl_version = version_of_code(std::stoll(code));
    }
  }

  // "#  Rank 0 Group 0 Pid 43 on host device 0 [0x0f] NVIDIA A100-SXM4-40GB"
  void read_rank(LogWords words) {
    const int rank = count_after(words, "Rank", -1);
    if (rank < 0 || rank >= kMostLogRanks) return;
    if (count_after(words, "Group", 0) > 0) {
      has_groups_ = true;
      return;
    }
    const std::string host = word_after(words, "on");
    const std::string bus = word_after(words, "device", 2);
    run_.places[has_groups_ ? static_cast<int>(run_.places.size()) : rank] = {
        host.substr(0, host.find('[')), bus.size() > 2 ? bus.substr(1, bus.size() - 2) : ""};
    run_.gpu_name.clear();
    for (size_t i = index_of_word(words, "device") + 3; i < words.size(); ++i)
      run_.gpu_name += (run_.gpu_name.empty() ? "" : " ") + words[i];
  }

  std::optional<TimedGroup> group_at(size_t start, double bytes) const {
    const auto time = log_number(row_[start]);
    const auto algbw = log_number(row_[start + 1]);
    const auto busbw = log_number(row_[start + 2]);
    if (!time || !algbw || !busbw || *time <= 0 || *algbw < 0 || *busbw < 0 || *busbw > 2 * *algbw + 0.02) return {};
    if (prints_cpu_time_) {
      if (*algbw < 0.25 || row_[start + 1].find('.') == std::string::npos) return {};
      return TimedGroup{start, bytes / *algbw / 1e9, *algbw, *busbw, row_[start + 3]};
    }
    const double implied = bytes / (*time * unit_) / 1e9;
    const double rounding = (unit_ > 1e-6 ? 0.0005 : 0.005) / *time;
    if (std::abs(implied - *algbw) > 0.006 + (0.02 + rounding) * *algbw) return {};
    return TimedGroup{start, *time * unit_, *algbw, *busbw, row_[start + 3]};
  }

  std::vector<TimedGroup> groups_of_row(double bytes) const {
    std::vector<TimedGroup> groups;
    for (size_t i = 3; i + 3 < row_.size() && groups.size() < 2; ++i) {
      if (const auto group = group_at(i, bytes)) {
        groups.push_back(*group);
        i += 3;
      }
    }
    return groups;
  }

  void end_row() {
    if (row_.empty()) return;
    const double bytes = std::stod(row_[0]);
    const std::vector<TimedGroup> groups = groups_of_row(bytes);
    if (bytes > 0 && groups.empty()) ++unreadable_rows_;
    if (bytes > 0 && !groups.empty()) add_row(bytes, groups);
    row_.clear();
  }

  void add_row(double bytes, const std::vector<TimedGroup>& groups) {
    if (run_.rows.empty()) run_.op = std::exchange(named_op_, "");
    run_.lacks_ending = true;
    const TimedGroup& first = groups.front();
    run_.rows.push_back(
        {bytes, first.seconds, std::min(first.seconds, groups.back().seconds), first.algbw, first.busbw});
    note_parts(run_, bytes, std::stod(row_[1]), element_bytes_of(row_[2]));
    for (const std::string& word : LogWords(row_).subspan(3, std::min<size_t>(2, first.start - 3))) {
      for (const char* reduction : {"sum", "prod", "max", "min", "avg", "mulsum"})
        run_.traits.reduces = run_.traits.reduces || word.starts_with(reduction);
      run_.traits.has_root = run_.traits.has_root || is_all_digits(word);
    }
    if (groups.size() == 2 && log_number(first.check)) run_.traits.checks_in_place = groups[1].check != "N/A";
    for (const TimedGroup& group : groups)
      run_.has_wrong_values = run_.has_wrong_values || log_number(group.check).value_or(0) >= 1;
  }

  void end_run() {
    end_row();
    if (unreadable_rows_ > 0) {
      run_.warnings.push_back({Warning::Code::kIncomplete,
                               fmt::format("{} row(s) are cut off or garbled, and are passed over", unreadable_rows_)});
    }
    if (prints_cpu_time_)
      run_.warnings.push_back({Warning::Code::kAdjusted, "it prints CPU time, so the times are taken from algbw"});
    if (has_groups_)
      run_.warnings.push_back(
          {Warning::Code::kApproximated, "several groups ran at once; the first is simulated as if alone"});
    // NCCL says what it could do before it says what it does.
    run_.gpu_direct = may_be_direct_ == false ? may_be_direct_ : std::nullopt;
    if (!is_direct_by_host_.empty())
      run_.gpu_direct = std::ranges::all_of(is_direct_by_host_, [](const auto& host) { return host.second; });
    if (continues_last_run()) {
      LogRun& last = runs_.back();
      last.rows.push_back(run_.rows.front());
      last.has_wrong_values = last.has_wrong_values || run_.has_wrong_values;
      last.lacks_ending = run_.lacks_ending;
      if (last.failure.empty()) last.failure = run_.failure;
    } else if (run_.rows.empty() && !runs_.empty() && runs_.back().failure.empty()) {
      runs_.back().failure = run_.failure;
    } else if (!run_.rows.empty()) {
      note_timing_options(runs_.emplace_back(run_), replays_graph_, blocks_);
      last_has_single_sizes_ = run_.rows.size() == 1;
    }
    run_ = {};
    unreadable_rows_ = 0;
    has_groups_ = replays_graph_ = blocks_ = false;
    is_direct_by_host_.clear();
    may_be_direct_.reset();
  }

  // Some scripts launch the test once for each size.
  bool continues_last_run() const {
    if (!last_has_single_sizes_ || run_.rows.size() != 1 || !run_.warnings.empty()) return false;
    const LogRun& last = runs_.back();
    return run_.rows[0].bytes > last.rows.back().bytes && run_.op == last.op && run_.traits == last.traits &&
           run_.places == last.places && run_.ranks == last.ranks && run_.env == last.env;
  }

  std::vector<LogRun> runs_;
  LogRun run_;
  Names row_;
  std::string named_op_;
  double unit_ = 1e-6;
  int unreadable_rows_ = 0;
  bool prints_cpu_time_ = false;
  bool has_groups_ = false;
  bool replays_graph_ = false;
  bool blocks_ = false;
  std::map<std::string, bool> is_direct_by_host_;
  std::optional<bool> may_be_direct_;
  bool last_has_single_sizes_ = false;
};

}  // namespace

int element_bytes_of(std::string_view datatype) {
  constexpr std::array<std::pair<std::string_view, int>, 14> kTypes{{{"int8", 1},
                                                                     {"uint8", 1},
                                                                     {"char", 1},
                                                                     {"f8e4m3", 1},
                                                                     {"f8e5m2", 1},
                                                                     {"half", 2},
                                                                     {"bfloat16", 2},
                                                                     {"int", 4},
                                                                     {"int32", 4},
                                                                     {"uint32", 4},
                                                                     {"float", 4},
                                                                     {"int64", 8},
                                                                     {"uint64", 8},
                                                                     {"double", 8}}};
  const auto found = std::ranges::find_if(kTypes, [&](const auto& type) { return type.first == datatype; });
  return found == kTypes.end() ? 0 : found->second;
}

std::string op_of_program(std::string_view word) {
  word.remove_prefix(word.rfind('/') + 1);
  const std::string_view name = word.substr(0, word.find("_perf"));
  for (const char* op : {"all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "alltoall", "sendrecv",
                         "gather", "scatter", "hypercube", "alltoallv"}) {
    if (name == op && name != word) return op;
  }
  return "";
}

std::string version_of_code(int64_t code) {
  const int64_t major_unit = code >= 20900 ? 10000 : 1000;
  return fmt::format("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100);
}

void note_timing_options(LogRun& run, bool replays_graph, bool blocks) {
  if (replays_graph) {
    run.warnings.push_back({Warning::Code::kApproximated,
                            "it replayed a CUDA graph (-G), which spares the host its launches, so small sizes may be "
                            "faster than the simulated calls"});
  }
  if (blocks) {
    run.warnings.push_back({Warning::Code::kApproximated,
                            "it ran in blocking mode (-z), which waits for each call, so small sizes are slower than "
                            "the simulated calls, which are queued"});
  }
}

void note_parts(LogRun& run, double bytes, double count, int element_bytes) {
  if (count > 0 && element_bytes > 0)
    run.traits.parts = static_cast<int>(std::clamp(std::round(bytes / count / element_bytes), 1.0, kMostLogRanks));
}

std::vector<LogRun> parse_nccl_tests(std::string_view text) { return NcclTestsParser().parse(text); }

}  // namespace gradwire
