#include "io/import/jobs/text.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>

namespace gradwire::jobs {

bool is_name_letter(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

bool is_name(std::string_view text) {
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text[0])) == 0 &&
         std::ranges::all_of(text, is_name_letter);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string_view trimmed(std::string_view text, std::string_view marks) {
  const size_t first = text.find_first_not_of(marks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(marks) + 1 - first);
}

Words split(std::string_view text, std::string_view separators) {
  Words parts;
  for (size_t at = text.find_first_not_of(separators); at < text.size(); at = text.find_first_not_of(separators, at)) {
    const size_t end = std::min(text.find_first_of(separators, at), text.size());
    parts.emplace_back(text.substr(at, end - at));
    at = end;
  }
  return parts;
}

std::string_view after(std::string_view text, std::string_view marker) {
  const size_t at = text.find(marker);
  return at == std::string_view::npos ? "" : text.substr(at + marker.size());
}

std::optional<double> as_number(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t group = std::min(text.find_first_not_of("0123456789", at + 1), text.size()) - at - 1;
    if (text[at] != '_' && (text[at] != ',' || group != 3)) plain += text[at];
    if (plain.size() > 64) return {};
  }
  char* end = nullptr;
  const double value = std::strtod(plain.c_str(), &end);
  if (plain.empty() || end != plain.data() + plain.size() || !std::isfinite(value)) return {};
  return value;
}

std::optional<double> number_after(std::string_view text, std::string_view marker) {
  const std::string_view rest = trimmed(after(text, marker), " \t:=\"'");
  return as_number(trimmed(rest.substr(0, rest.find_first_not_of("0123456789.,e+-")), ",.e"));
}

}  // namespace gradwire::jobs
