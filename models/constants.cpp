#include "models/constants.h"

#include <stdexcept>

namespace gradwire {
namespace {

double value_in(const Constant& constant, std::string_view name, std::string_view unit) {
  if (constant.unit != unit) throw std::logic_error(std::string(name) + " is not in " + std::string(unit));
  return constant.value;
}

}  // namespace

const Constant& Constants::read(std::string_view name) const {
  const auto found = table_.find(name);
  if (found == table_.end()) throw std::logic_error("no constant is called " + std::string(name));
  found->second.was_read = true;
  return found->second;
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
