#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sim/units.h"

namespace gradwire {

// Its name and its other texts are built into the program, so that a copy is cheap.
struct Constant {
  double value = 0;         // In `unit`, as are the bounds.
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
  using Table = std::vector<std::pair<std::string_view, Constant>>;

  Constants() = default;
  explicit Constants(Table table);

  // Null if there is none. Neither this nor at() counts as reading it.
  const Constant* find(std::string_view name) const;
  // Throws std::out_of_range if there is none.
  const Constant& at(std::string_view name) const { return table_[place_of(name)].second; }
  bool has(std::string_view name) const { return find(name) != nullptr; }
  // "FAMILY.KIND.QUANTITY" where that kind of hardware has a constant of its own, and otherwise "FAMILY.QUANTITY".
  std::string_view name_for(std::string_view family, std::string_view kind, std::string_view quantity) const;

  double number(std::string_view name) const;
  Duration duration(std::string_view name) const;
  Rate rate(std::string_view name) const;
  Bytes bytes(std::string_view name) const;

  void set(std::string_view name, double value) { table_[place_of(name)].second.value = value; }
  // In the order of the names.
  const Table& table() const { return table_; }
  // A copy in which none has been read, so that a result lists only what it read itself.
  Constants unread() const;

 private:
  struct Index;

  size_t place_of(std::string_view name) const;
  const Constant& read(std::string_view name) const;

  Table table_;
  std::shared_ptr<const Index> index_;  // A layout search looks up millions.
};

}  // namespace gradwire
