#include "io/constants_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/catalog.h"
#include "io/quantities.h"

namespace gradwire {
namespace {

[[noreturn]] void refuse_constant(const Fields& fields, const std::string& name) {
  Names known;
  for (const auto& entry : default_constants().table()) known.emplace_back(entry.first);
  fields.fail(name, "unknown constant; " + suggestion(name, known));
}

}  // namespace

Range settable_range(const std::string& name) {
  constexpr double kLongestStall = 1e10;  // A step may wait on its data for any time.
  const Constant& constant = default_constants().at(name);
  const bool may_be_zero = constant.unit == "us" || constant.unit == "B" || constant.low <= 0;
  return {may_be_zero ? std::min(0.0, constant.low) : constant.low / 100,
          name == "software.step_overhead" ? kLongestStall : 100 * std::max(1.0, constant.high)};
}

std::vector<AlternativeConstants> read_alternative_constants(Fields& cluster, Warnings& warnings) {
  constexpr size_t kMostAlternatives = 8;
  std::vector<AlternativeConstants> alternatives;
  if (!cluster.has("alternatives")) return alternatives;
  Fields& list = cluster.list("alternatives");
  if (list.keys().size() > kMostAlternatives)
    cluster.fail("alternatives", fmt::format("list at most {}", kMostAlternatives));
  for (const std::string& index : list.keys()) {
    Fields& entry = list.object(index);
    AlternativeConstants& alternative = alternatives.emplace_back(AlternativeConstants{entry.text("name")});
    Fields& written = entry.object("constants");
    const Constants constants = read_constants(written, warnings);
    for (const std::string& key : written.keys()) {
      const std::string& name = former_constants().contains(key) ? former_constants().at(key).successor : key;
      if (!name.empty()) alternative.values[name] = constants.at(name).value;
    }
  }
  return alternatives;
}

Constants read_constants(Fields& fields, Warnings& warnings) {
  Constants constants = default_constants().unread();
  std::map<std::string, std::string> set_by;
  for (const std::string& written : fields.keys()) {
    const auto former = former_constants().find(written);
    const std::string& name = former == former_constants().end() ? written : former->second.successor;
    if (former != former_constants().end() && name.empty()) {
      fields.number(written, {-kUnlimited, kUnlimited}, 0);
      warnings.push_back(
          {Warning::Code::kNoEffect,
           fmt::format("the constant {} is retired and has no effect: {}; calibrate again if it was fitted", written,
                       former->second.reason)});
      continue;
    }
    if (!constants.has(name)) refuse_constant(fields, written);
    const Constant& constant = constants.at(name);
    const double value = fields.number(written, settable_range(name), constant.value);
    if (set_by.contains(name) && value != constant.value) {
      warnings.push_back({Warning::Code::kAdjusted,
                          fmt::format("the constants {} and {} are now one, {}, which takes the second's value",
                                      set_by[name], written, name)});
    }
    set_by[name] = written;
    constants.set(name, value);
  }
  return constants;
}

}  // namespace gradwire
