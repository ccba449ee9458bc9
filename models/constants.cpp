#include "models/constants.h"

#include <algorithm>
#include <stdexcept>
#include <unordered_map>

#include "sim/error.h"

namespace gradwire {
namespace {

double value_in(const Constant& constant, std::string_view name, std::string_view unit) {
  if (constant.unit != unit) throw std::logic_error(std::string(name) + " is not in " + std::string(unit));
  return constant.value;
}

}  // namespace

struct Constants::Index : std::unordered_map<std::string_view, size_t> {};

Constants::Constants(Table table) : table_(std::move(table)) {
  std::ranges::sort(table_, {}, &Table::value_type::first);
  auto index = std::make_shared<Index>();
  index->reserve(table_.size());
  for (const auto& entry : table_) {
    const bool is_new = index->emplace(entry.first, index->size()).second;
    precondition(is_new, "each constant has a name of its own");
  }
  index_ = std::move(index);
}

const Constant* Constants::find(std::string_view name) const {
  if (index_ == nullptr) return nullptr;
  const auto found = index_->find(name);
  return found == index_->end() ? nullptr : &table_[found->second].second;
}

size_t Constants::place_of(std::string_view name) const {
  if (index_ != nullptr) {
    if (const auto found = index_->find(name); found != index_->end()) return found->second;
  }
  throw std::out_of_range("no constant is called " + std::string(name));
}

std::string_view Constants::name_for(std::string_view family, std::string_view kind, std::string_view quantity) const {
  // One string serves for both names.
  std::string name;
  name.reserve(family.size() + kind.size() + quantity.size() + 2);
  name.append(family).append(".").append(kind).append(".").append(quantity);
  if (!has(name)) name.erase(family.size(), kind.size() + 1);
  return table_[place_of(name)].first;
}

const Constant& Constants::read(std::string_view name) const {
  const Constant& constant = at(name);
  constant.was_read = true;
  return constant;
}

double Constants::number(std::string_view name) const { return read(name).value; }

Duration Constants::duration(std::string_view name) const { return microseconds(value_in(read(name), name, "us")); }

Rate Constants::rate(std::string_view name) const { return gigabytes_per_second(value_in(read(name), name, "GB/s")); }

Bytes Constants::bytes(std::string_view name) const {
  const Constant& constant = read(name);
  return constant.unit == "MiB" ? mebibytes(1) * constant.value : Bytes(1) * value_in(constant, name, "B");
}

Constants Constants::unread() const {
  Constants copy = *this;
  for (const auto& entry : copy.table_) entry.second.was_read = false;
  return copy;
}

}  // namespace gradwire
