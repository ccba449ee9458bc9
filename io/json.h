#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace gradwire {

// Keys keep their order, so that output reads as it was written.
using Json = nlohmann::ordered_json;

// Accepts comments, trailing commas, a byte-order mark and UTF-16. Throws InputError, naming `origin`, on bad syntax, a
// repeated key or absurd nesting.
Json parse_json(std::string_view text, const std::string& origin);
Json read_json_file(const std::string& path);

// The files that a scenario names are looked for first beside the file that it came from.
void look_beside(Json& scenario, const std::string& path);

// On one line; and indented, with a last newline. Users' text may not be UTF-8, and such bytes are replaced.
std::string compact_json(const Json& value);
std::string pretty_json(const Json& value);

// Applies "a.b=value". The value is JSON if it parses as such, and otherwise a string.
void apply_override(Json& document, std::string_view assignment);

// A separator inside a JSON string, list or object does not count, nor does the plus of an exponent.
std::vector<std::string> split_outside_json(std::string_view text, char separator);

// Copies `changes` over `base`, object by object.
void merge_into(Json& base, const Json& changes);

}  // namespace gradwire
