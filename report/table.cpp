#include "report/table.h"

#include <algorithm>
#include <charconv>

namespace gradwire {
namespace {

bool is_number(const std::string& text) {
  double ignored = 0;
  return std::from_chars(text.data(), text.data() + text.size(), ignored).ptr == text.data() + text.size();
}

std::string csv_cell(const std::string& text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 && !is_number(text) ? "'" + text : text;
  if (cell.find_first_of(",\"\r\n") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

}  // namespace

std::string aligned(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths.at(column) = std::max(widths.at(column), row[column].size());
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += alignment[column] == 'r' ? padding + row[column] : row[column] + padding;
      line += "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string without_empty_columns(std::vector<Row> rows, std::string alignment) {
  for (auto column = std::ssize(alignment) - 1; column > 0; --column) {
    if (std::any_of(rows.begin() + 1, rows.end(), [&](const Row& row) { return !row[column].empty(); })) continue;
    for (Row& row : rows) row.erase(row.begin() + column);
    alignment.erase(column, 1);
  }
  return aligned(rows, alignment);
}

std::string csv(const std::vector<Row>& rows) {
  std::string text;
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) text += (column > 0 ? "," : "") + csv_cell(row[column]);
    text += '\n';
  }
  return text;
}

}  // namespace gradwire
