#include "scenario/json.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>

#include "scenario/files.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr int kDeepestNesting = 64;

}  // namespace

Json parse_json(std::string_view text, const std::string& origin) {
  std::vector<std::set<std::string>> open_objects;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepestNesting) {
      throw InputError(fmt::format("{}: nested deeper than the limit of {}", origin, kDeepestNesting));
    }
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(value.get<std::string>()).second) {
      throw InputError(fmt::format("{}: the key {} appears twice in one object; keep one", origin, value.dump()));
    }
    return true;
  };
  const std::string utf8 = to_utf8(text);
  // The parser would take a NUL for the end, and drop what follows it.
  if (utf8.find('\0') != std::string::npos) {
    throw InputError(fmt::format("{}: holds a NUL byte, so it is not text; save it as UTF-8", origin));
  }
  try {
    return Json::parse(utf8, check, true, true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw InputError(fmt::format("{}: not valid JSON: {}", origin, message.substr(message.find("] ") + 2, 300)));
  }
}

Json read_json_file(const std::string& path) { return parse_json(read_file(path), path); }

void apply_override(Json& document, std::string_view assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string_view::npos || equals == 0) {
    throw InputError(fmt::format("\"{}\" is not an assignment; write it as cluster.nodes=4", assignment));
  }
  Json* target = &document;
  for (std::string_view rest = assignment.substr(0, equals); !rest.empty();) {
    // The names of constants have dots of their own.
    const bool is_constant = assignment.substr(0, equals - rest.size()).ends_with("constants.");
    const std::string key(is_constant ? rest : rest.substr(0, rest.find('.')));
    rest.remove_prefix(std::min(rest.size(), key.size() + 1));
    const bool is_index = !key.empty() && key.size() < 9 && key.find_first_not_of("0123456789") == std::string::npos;
    if (target->is_array() && is_index && std::stoul(key) < target->size()) {
      target = &(*target)[std::stoul(key)];
    } else if (target->is_object() || target->is_null()) {
      target = &(*target)[key];
    } else {
      throw InputError(
          fmt::format("{}: there is no \"{}\" inside a {}; set the whole value", assignment, key, target->type_name()));
    }
  }
  const std::string_view value = assignment.substr(equals + 1);
  // As a number, the version 2.20 would become 2.2.
  const bool is_text = assignment.substr(0, equals).ends_with("version") && !value.starts_with('"');
  const bool is_json = Json::accept(value) || value.starts_with('{') || value.starts_with('[');
  *target = is_json && !is_text ? parse_json(value, std::string(assignment.substr(0, equals))) : Json(value);
}

void merge_into(Json& base, const Json& changes) {
  if (!base.is_object() || !changes.is_object()) {
    base = changes;
    return;
  }
  for (const auto& [key, value] : changes.items()) merge_into(base[key], value);
}

}  // namespace gradwire
