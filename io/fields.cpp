#include "io/fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>

#include "io/quantities.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr const char* kNeedsObject = "expected an object in braces";

std::string shown(const Json& value) {
  const std::string text = compact_json(value);
  return text.size() > 80 ? text.substr(0, 77) + "..." : text;
}

const Json& member(const Json& container, std::string_view key) {
  static const Json kAbsent;
  if (container.is_array()) return container[std::stoul(std::string(key))];
  const auto found = container.find(key);
  return found == container.end() ? kAbsent : *found;
}

}  // namespace

Json with_plain_keys(const Json& written) {
  if (!written.is_structured()) return written;
  Json plain(written.type());
  for (const auto& item : written.items()) {
    if (written.is_array()) {
      plain.push_back(with_plain_keys(item.value()));
      continue;
    }
    std::string key = item.key();
    for (char& letter : key)
      letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (plain.contains(key))
      throw InputError(fmt::format("the key \"{}\" appears twice in one object, in two spellings; keep one", key));
    // The names in these are not ours to spell.
    plain[key] = key == "env" || key == "constants" ? item.value() : with_plain_keys(item.value());
  }
  return plain;
}

using Kind = Question::Kind;

Fields::Fields(const Json& object, std::string path, std::vector<Question>* questions)
    : source_(std::make_shared<const Json>(object.is_null() ? Json::object() : object)),
      resolved_(std::make_shared<Json>(Json::object())),
      path_(std::move(path)),
      questions_(questions) {
  if (!source_->is_object()) throw InputError(path_.empty() ? "the file" : path_, shown(object), kNeedsObject);
}

std::string Fields::path_to(std::string_view key) const {
  if (is_list_) return fmt::format("{}[{}]", path_, key);
  return path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key);
}

void Fields::inherits_from(std::string file, const Json& written) {
  file_ = std::move(file);
  written_ = std::make_shared<const Json>(written);
}

InputError::Parts Fields::place_of(std::string_view key) const {
  const bool is_inherited = written_ && !written_->contains(key);
  return {.key = path_to(key), .origin = is_inherited ? file_ : ""};
}

InputError::Parts Fields::error(std::string_view key, const std::string& advice) const {
  InputError::Parts parts = place_of(key);
  if (const Json& value = member(*source_, key); !value.is_null()) parts.value = shown(value);
  parts.advice = advice;
  return parts;
}

void Fields::fail(std::string_view key, const std::string& advice) const { throw InputError(error(key, advice)); }

void Fields::note(std::string_view key, Kind kind, Range range, const Names& names) {
  raw(key);
  if (questions_ != nullptr) questions_->push_back({path_to(key), kind, range, names});
}

const Json& Fields::raw(std::string_view key) {
  if (!is_list_ && std::ranges::find(asked_, key) == asked_.end()) {
    asked_.emplace_back(key);
    if (questions_ != nullptr) questions_->push_back({path_to(key)});
  }
  return member(*source_, key);
}

bool Fields::has(std::string_view key) { return !raw(key).is_null(); }

bool Fields::is_object(std::string_view key) {
  note(key, Kind::kObject);
  return raw(key).is_object();
}

bool Fields::is_list(std::string_view key) {
  note(key, Kind::kList);
  return raw(key).is_array();
}

std::vector<std::string> Fields::keys() const {
  if (questions_ != nullptr && !is_list_) questions_->push_back({path_, Kind::kAnyKeys});
  return written_keys();
}

std::vector<std::string> Fields::written_keys() const {
  std::vector<std::string> keys;
  for (const auto& item : source_->items()) keys.push_back(item.key());
  return keys;
}

void Fields::record(std::string_view key, const Json& value) {
  (is_list_ ? (*resolved_)[std::stoul(std::string(key))] : (*resolved_)[std::string(key)]) = value;
}

bool Fields::is_defaulted(std::string_view key, bool has_fallback) {
  if (has(key)) return false;
  if (has_fallback) return true;
  if (questions_ != nullptr) questions_->back().is_missing = true;
  // A misspelt key is the likeliest reason for a missing one.
  const std::vector<std::string> wanted{std::string(key)};
  for (const std::string& written : is_list_ ? Names() : written_keys()) {
    if (std::ranges::find(asked_, written) != asked_.end()) continue;
    if (suggestion(written, wanted).starts_with("did"))
      fail(written, fmt::format("unknown key; did you mean \"{}\"?", key));
  }
  fail(key, "this key is required");
}

template <class Parse>
auto Fields::parse(std::string_view key, Parse parse_text) {
  const Json& value = raw(key);
  try {
    return parse_text(value.is_string() ? value.get<std::string>() : value.dump());
  } catch (const InputError& error) {
    fail(key, error.what());
  }
}

void Fields::require_within(std::string_view key, double value, Range range, std::string_view unit) const {
  if (value >= range.low && value <= range.high) return;
  fail(key, fmt::format("out of range; use {:.15g} to {:.15g}{}", range.low, range.high, unit));
}

double Fields::number(std::string_view key, Range range, std::optional<double> fallback) {
  note(key, Kind::kNumber, range);
  return real(key, range, fallback);
}

double Fields::real(std::string_view key, Range range, std::optional<double> fallback) {
  double value = fallback.value_or(0);
  if (!is_defaulted(key, fallback.has_value())) {
    value = raw(key).is_number() ? raw(key).get<double>() : parse(key, parse_count);
    require_within(key, value, range, "");
  }
  record(key, value);
  return value;
}

int64_t Fields::integer(std::string_view key, Range range, std::optional<int64_t> fallback) {
  note(key, Kind::kInteger, range);
  const double value = real(key, range, fallback);
  const int64_t whole = std::llround(value);
  if (std::abs(value - static_cast<double>(whole)) > 1e-12 * std::abs(value)) {
    fail(key, fmt::format("expected a whole number, such as {}", whole));
  }
  record(key, whole);
  return whole;
}

bool Fields::boolean(std::string_view key, std::optional<bool> fallback) {
  note(key, Kind::kBoolean);
  bool value = fallback.value_or(false);
  if (!is_defaulted(key, fallback.has_value())) {
    const std::string word = parse(key, simplified);
    if (word != "true" && word != "false") fail(key, "use true or false");
    value = word == "true";
  }
  record(key, value);
  return value;
}

std::string Fields::text(std::string_view key, const std::optional<std::string>& fallback) {
  note(key, Kind::kText);
  const bool defaulted = is_defaulted(key, fallback.has_value());
  if (!defaulted && raw(key).is_structured()) fail(key, "expected text in quotes");
  std::string value = defaulted ? *fallback : parse(key, [](std::string text) { return text; });
  record(key, value);
  return value;
}

Bytes Fields::bytes(std::string_view key, Range range, std::optional<Bytes> fallback) {
  note(key, Kind::kBytes, range);
  Bytes value = fallback.value_or(Bytes());
  if (!is_defaulted(key, fallback.has_value())) {
    value = parse(key, parse_bytes);
    require_within(key, value.real(), range, " bytes");
  }
  record(key, value.count());
  return value;
}

Rate Fields::rate(std::string_view key, std::optional<Rate> fallback) {
  note(key, Kind::kRate);
  Rate value = fallback.value_or(Rate());
  if (!is_defaulted(key, fallback.has_value())) {
    value = parse(key, parse_rate);
    if (value < Rate(1e3) || value > Rate(1e18)) fail(key, "out of range; use 1kB/s to 1000PB/s");
  }
  record(key, fmt::format("{}Gb/s", value / gigabits_per_second(1)));
  return value;
}

double Fields::seconds(std::string_view key, Range range, std::optional<double> fallback) {
  note(key, Kind::kTime, range);
  double value = fallback.value_or(0);
  if (!is_defaulted(key, fallback.has_value())) {
    value = parse(key, parse_seconds);
    require_within(key, value, range, " s");
  }
  record(key, value < 1 ? fmt::format("{:.12g}us", value * 1e6) : fmt::format("{:.12g}s", value));
  return value;
}

size_t Fields::index(std::string_view key, const Names& names, std::optional<size_t> fallback) {
  note(key, Kind::kChoice, {}, names);
  size_t found = fallback.value_or(0);
  if (!is_defaulted(key, fallback.has_value())) {
    const std::string written = parse(key, [](std::string text) { return text; });
    found = std::ranges::find(names, simplified(written), simplified) - names.begin();
    if (found == names.size()) fail(key, suggestion(written, names));
  }
  record(key, names[found]);
  return found;
}

Fields& Fields::object_as(std::string_view key, const Json& value) {
  note(key, Kind::kObject);
  return child(key, value);
}

Fields& Fields::child(std::string_view key, const Json& value) {
  record(key, nullptr);
  if (!value.is_null() && !value.is_object()) fail(key, kNeedsObject);
  Fields& inner = *children_.emplace_back(key, std::make_shared<Fields>(value, path_to(key), questions_)).second;
  // What the user wrote is merged into an inherited object, but replaces any other value.
  if (!place_of(key).origin.empty()) {
    inner.inherits_from(file_, Json::object());
  } else if (written_ && (*written_)[key].is_object()) {
    inner.inherits_from(file_, (*written_)[key]);
  }
  return inner;
}

Fields& Fields::object(std::string_view key) {
  for (const auto& [name, known] : is_list_ ? decltype(children_)() : children_) {
    if (name == key) return *known;
  }
  return object_as(key, raw(key));
}

Fields& Fields::list(std::string_view key) {
  note(key, Kind::kList);
  Fields& list = child(key, Json());
  list.is_list_ = true;
  list.source_ =
      std::make_shared<const Json>(is_list(key) ? raw(key) : (has(key) ? Json::array({raw(key)}) : Json::array()));
  *list.resolved_ = Json::array();
  return list;
}

Json Fields::finish() const {
  if (questions_ != nullptr && path_.empty()) throw InputError("the scenario was only to be read");
  for (const std::string& key : is_list_ ? Names() : written_keys()) {
    if (std::ranges::find(asked_, key) == asked_.end()) fail(key, "unknown key; " + suggestion(key, asked_));
  }
  Json resolved = *resolved_;
  for (const auto& [key, inner] : children_) (is_list_ ? resolved[std::stoul(key)] : resolved[key]) = inner->finish();
  return resolved;
}

}  // namespace gradwire
