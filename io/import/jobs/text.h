#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Small pieces of text handling that the readers of jobs share.
namespace gradwire::jobs {

using Words = std::vector<std::string>;

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }
bool is_name_letter(char letter);
bool is_name(std::string_view text);
std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text, std::string_view marks = " \t\r\n");
// Without empty parts.
Words split(std::string_view text, std::string_view separators = " \t\r\n");
// What follows the first `marker`; empty if there is none.
std::string_view after(std::string_view text, std::string_view marker);

// The whole text as a finite number, such as "5e8", "1_000" or "5,993".
std::optional<double> as_number(std::string_view text);
// The number that follows `marker` and any of `:="'` and spaces.
std::optional<double> number_after(std::string_view text, std::string_view marker);

// Whether the text still holds a `${NAME}` or a `$(...)` that nothing could be put in place of.
inline bool is_unresolved(std::string_view text) { return contains(text, "${") || contains(text, "$("); }

}  // namespace gradwire::jobs
