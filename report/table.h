#pragma once

#include <string>
#include <vector>

namespace gradwire {

using Row = std::vector<std::string>;

// Columns as wide as their widest cell. `alignment` has a letter for each: l(eft) or r(ight).
std::string aligned(const std::vector<Row>& rows, std::string_view alignment);

// The same, without the columns after the first that are empty below their heading.
std::string without_empty_columns(std::vector<Row> rows, std::string alignment);

// Quoted where needed. Text that a spreadsheet would take for a formula gets a leading apostrophe.
std::string csv(const std::vector<Row>& rows);

}  // namespace gradwire
