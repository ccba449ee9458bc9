#include "report/sweep_log.h"

#include <fmt/core.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "io/files.h"
#include "report/table.h"
#include "sim/error.h"

namespace gradwire {
namespace {

using RowOutcome = SweepRowId::Outcome;

// Takes the text's first line from it, with its newline if it has one.
std::string_view take_log_line(std::string_view& text) {
  const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
  text.remove_prefix(line.size());
  return line;
}

// In both formats the id ends the line.
std::optional<SweepRowId> id_of_line(std::string_view line) {
  if (!line.ends_with('\n')) return {};
  line = line.substr(0, line.find_last_not_of("\"}\r\n") + 1);
  return SweepRowId::parse(std::string(line.substr(line.find_last_of(",\"") + 1)));
}

Row cells_of_line(std::string_view line) {
  Row cells(1);
  bool is_quoted = false;
  char previous = 0;
  for (const char c : line.substr(0, line.find_first_of("\r\n"))) {
    if (c == '"') {
      if (!is_quoted && previous == '"') cells.back() += c;
      is_quoted = !is_quoted;
    } else if (c == ',' && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += c;
    }
    previous = c;
  }
  return cells;
}

Json value_of_cell(const std::string& cell, const std::string& column) {
  if (cell.empty()) return {};
  if (cell.front() == '\'' && cell.find_first_of("=+-@\t") == 1) return cell.substr(1);
  const bool is_text = column == "job" || column.ends_with("version");
  return !is_text && Json::accept(cell) ? Json::parse(cell) : Json(cell);
}

}  // namespace

SweepLog::SweepLog(const Sweep& sweep, std::string path)
    : sweep_(sweep), path_(std::move(path)), is_csv_(path_.empty() || path_.ends_with(".csv")), points_(sweep.size()) {
  if (path_.empty()) return;
  std::error_code ignored;
  if ((!is_csv_ && !path_.ends_with(".jsonl")) || std::filesystem::is_other(path_, ignored)) {
    throw InputError(fmt::format("cannot write a sweep to {}: name a file that ends in .csv or .jsonl", path_));
  }
  require_writable(path_);
  open_locked();
  const std::string earlier = read_file(path_);
  recover(earlier);
  if (const std::string kept = text(); kept != earlier) {
    write_file(path_, kept);
    open_locked();
  }
}

void SweepLog::open_locked() {
  std::FILE* file = std::fopen(path_.c_str(), "ae");
  if (file == nullptr) {
    throw InputError(fmt::format("cannot write {}: {}", path_, std::generic_category().message(errno)));
  }
  file_ = {file, [](std::FILE* open) {
             // A forked worker shares the lock, and would otherwise hold it for as long as it lives.
             flock(fileno(open), LOCK_UN);
             return std::fclose(open);
           }};
  // Some shared file systems have no locks; a sweep still runs on them.
  if (flock(fileno(file), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError(fmt::format("another sweep is writing {}; wait for it, or name another file", path_));
  }
}

// Whether a line without an id can be the first that a sweep wrote.
bool SweepLog::is_opening(std::string_view line, bool is_whole) const {
  if (is_whole) return is_csv_ && line.substr(0, line.find_first_of("\r\n")).ends_with(",warnings,error,id");
  const std::string start = is_csv_ ? header() : "{" + compact_json(sweep_.columns().front());
  return start.starts_with(line.substr(0, start.size()));
}

// Keeps the points whose rows are all there. A kill can leave the last one short, or end in the middle of a line.
void SweepLog::recover(std::string_view earlier) {
  std::unordered_map<uint64_t, size_t> point_of;
  for (size_t point = 0; point < points_.size(); ++point) point_of[sweep_.fingerprint(point)] = point;
  std::string lines;
  size_t rows = 0;
  for (size_t number = 1; !earlier.empty(); ++number) {
    const std::string_view line = take_log_line(earlier);
    const std::optional<SweepRowId> id = id_of_line(line);
    const bool is_whole = line.ends_with('\n');
    if (line.find_first_not_of(" \r\n") == std::string_view::npos) continue;
    if (!id && (number == 1 ? is_opening(line, is_whole) : !is_whole)) continue;
    if (!id) {
      throw InputError(fmt::format("{}: line {} is not a sweep's row; name another file, or remove it", path_, number));
    }
    const auto found = point_of.find(id->fingerprint);
    if (found == point_of.end() && id->outcome == RowOutcome::kDone) {
      throw InputError(
          fmt::format("{}: line {} holds a result of another scenario, grid or version of gradwire; name another "
                      "file, or remove it to start again",
                      path_, number));
    }
    if (found == point_of.end() || id->outcome == RowOutcome::kLost) continue;
    if (id->row == 1) lines.clear(), rows = 0;
    lines += line;
    if (++rows == id->rows && id->row == id->rows) points_[found->second] = {lines, id->outcome != RowOutcome::kDone};
  }
}

std::vector<size_t> SweepLog::pending() const {
  std::vector<size_t> pending;
  for (size_t point = 0; point < points_.size(); ++point) {
    if (points_[point].lines.empty()) pending.push_back(point);
  }
  return pending;
}

std::string SweepLog::header() const { return is_csv_ ? csv({sweep_.columns()}) : ""; }

std::string SweepLog::line_of(const Json& row) const {
  if (!is_csv_) return compact_json(row) + '\n';
  Row cells;
  for (const Json& value : row) {
    const bool is_plain = value.is_string() && value.get<std::string>().find_first_of("\r\n") == std::string::npos;
    cells.push_back(is_plain ? value.get<std::string>() : (value.is_null() ? "" : compact_json(value)));
  }
  return csv({cells});
}

void SweepLog::add(size_t point, const Json& rows) {
  std::string lines;
  for (const Json& row : rows) lines += line_of(row);
  const std::lock_guard lock(mutex_);
  if (file_ && (std::fwrite(lines.data(), lines.size(), 1, file_.get()) != 1 || std::fflush(file_.get()) != 0)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
  }
  points_.at(point) = {std::move(lines), !rows.front()["error"].is_null()};
}

void SweepLog::run_pending(const Workers& workers) {
  const std::vector<size_t> points = pending();
  const auto on_progress = [&](size_t done, size_t total) {
    if (workers.on_progress) workers.on_progress(points_.size() - total + done, points_.size());
  };
  parallel_for(points.size(), [&](size_t index) { add(points[index], run_sweep_task(sweep_.task(points[index]))); },
               {workers.threads, on_progress});
}

void SweepLog::finish() {
  if (file_) write_file(path_, text());
  close();
}

std::string SweepLog::text() const {
  std::string text = header();
  for (const Point& point : points_) text += point.lines;
  return text;
}

Json SweepLog::rows_of(size_t point) const {
  Json rows = Json::array();
  for (std::string_view lines = points_[point].lines; !lines.empty();) {
    const std::string_view line = take_log_line(lines);
    if (!is_csv_) {
      rows.push_back(parse_json(line, path_));
      continue;
    }
    const Row cells = cells_of_line(line);
    if (cells.size() != sweep_.columns().size()) {
      throw InputError(fmt::format("{}: the row {} was edited; remove that line", path_, cells.back()));
    }
    Json& row = rows.emplace_back(sweep_.settings(point));
    for (size_t index = row.size(); index < cells.size(); ++index) {
      row[sweep_.columns()[index]] = value_of_cell(cells[index], sweep_.columns()[index]);
    }
  }
  return rows;
}

Json SweepLog::rows() const {
  Json rows = Json::array();
  for (size_t point = 0; point < points_.size(); ++point) {
    for (Json& row : rows_of(point)) rows.push_back(std::move(row));
  }
  return rows;
}

size_t SweepLog::failed_points() const { return std::ranges::count(points_, true, &Point::has_failed); }

std::string SweepLog::first_error() const {
  const auto failed = std::ranges::find(points_, true, &Point::has_failed);
  return failed == points_.end() ? "" : rows_of(failed - points_.begin())[0].value("error", "");
}

Warnings SweepLog::warnings() const {
  Warnings warnings;
  if (failed_points() > 0) {
    warnings.push_back({Warning::Code::kIncomplete, fmt::format("{} of {} points failed; the first with: {}",
                                                                failed_points(), points_.size(), first_error())});
  }
  for (const std::string& column : sweep_.extra_columns()) {
    size_t point = 0;
    while (point < points_.size() && rows_of(point)[0][column].is_null()) ++point;
    if (point == points_.size()) {
      warnings.push_back({Warning::Code::kNoEffect,
                          fmt::format("no result has \"{}\"; `gradwire run --json` shows the keys", column)});
    }
  }
  return warnings;
}

}  // namespace gradwire
