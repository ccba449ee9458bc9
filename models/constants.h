#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "sim/units.h"

namespace gradwire {

// Its name and its other texts are built into the program, so that a copy is cheap.
struct Constant {
  double value = 0;    // In `unit`, as are the bounds.
  std::string_view unit;    // "us", "GB/s", "B", "MiB", or any other word for a plain number.
  std::string_view status;  // "datasheet", "measured", "fitted" or "assumed".
  std::string_view source;
  double low = 0;  // The physically plausible range, which a fit stays inside.
  double high = 0;
  // Of a fitted one: the measurements that `validate --refit` fits it to ("network", "kernels" or "training"; empty if
  // its source says how it was fitted instead), and what is expected without them.
  std::string_view fitted_to;
  double prior = 0;
  mutable bool was_read = false;
};

// The numbers that the models rest on, by name, from models/data/. Each simulation has its own copy, which notes
// those that were read: a result lists them, and a fit varies no others.
class Constants {
 public:
  using Table = std::map<std::string_view, Constant>;

  Constants() = default;
  explicit Constants(Table table) : table_(std::move(table)) {}

  bool has(std::string_view name) const { return table_.contains(name); }
  double number(std::string_view name) const;
  Duration duration(std::string_view name) const;
  Rate rate(std::string_view name) const;
  Bytes bytes(std::string_view name) const;

  void set(std::string_view name, double value) { table_.at(name).value = value; }
  const Table& table() const { return table_; }
  // A copy in which none has been read, so that a result lists only what it read itself.
  Constants unread() const;

 private:
  const Constant& read(std::string_view name) const;

  Table table_;
};

}  // namespace gradwire
