#pragma once

#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "sim/warning.h"
#include "studies/parallel.h"
#include "studies/sweep.h"

namespace gradwire {

// A sweep's rows as CSV or JSON Lines. With a file, each point is appended as it ends, and the points that an earlier
// run left there are not run again. The sweep must outlive it.
class SweepLog {
 public:
  // The path's ending gives the format. With an empty path the rows stay in memory, as CSV.
  SweepLog(const Sweep& sweep, std::string path);

  std::vector<size_t> pending() const;
  // Any thread may call it.
  void add(size_t point, const Json& rows);
  // Runs and adds the pending points. Progress counts those that were already there too.
  void run_pending(const Workers& workers);
  // Puts the file in the grid's order, so that its bytes do not depend on how the work was spread.
  void finish();
  // Lets go of the file, as it is, for a later run.
  void close() { file_.reset(); }

  std::string text() const;
  Json rows() const;
  size_t failed_points() const;
  std::string first_error() const;
  // About failed points, and extra columns that no result has.
  Warnings warnings() const;

 private:
  struct Point {
    std::string lines;  // Empty until it has ended.
    bool has_failed = false;
  };

  void open_locked();
  void recover(std::string_view earlier);
  bool is_opening(std::string_view line, bool is_whole) const;
  std::string header() const;
  std::string line_of(const Json& row) const;
  Json rows_of(size_t point) const;

  const Sweep& sweep_;
  std::string path_;
  bool is_csv_;
  std::vector<Point> points_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, nullptr};
  std::mutex mutex_;
};

}  // namespace gradwire
