#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace probe {

using Environment = std::map<std::string, std::string>;
Environment process_environment();

std::vector<std::string> split(const std::string& text, char separator);
std::string join(const std::vector<std::string>& parts, const std::string& separator = ", ");
std::string upper_case(std::string text);
// Without letter case, spaces, hyphens and underscores, none of which matters in a scenario's names.
std::string simplified(const std::string& name);

// Each of these throws BadInput, naming `what` (a flag or a key) and the value.
int parse_count(const std::string& text, const std::string& what, int minimum);
int64_t parse_bytes(const std::string& text, const std::string& what);
double parse_bytes_per_second(const std::string& text, const std::string& what);
double parse_seconds(const std::string& text, const std::string& what);
size_t parse_choice(const std::string& text, const std::string& what, const std::vector<std::string>& choices);
// As parse_choice, but in any spelling that simplifies to a choice.
size_t parse_name(const std::string& text, const std::string& what, const std::vector<std::string>& choices);

}  // namespace probe
