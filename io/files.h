#pragma once

#include <iosfwd>
#include <string>
#include <string_view>

namespace gradwire {

// These throw InputError with the path and the system's reason.
std::ifstream open_file(const std::string& path);
std::string read_file(const std::string& path);
std::string read_all(std::istream& file, const std::string& path);
// The file appears whole or not at all.
void write_file(const std::string& path, std::string_view text);

// Fails as write_file would, so that a bad path shows before the work is done.
void require_writable(const std::string& path);

// UTF-8 without a byte-order mark, from that or from UTF-16 as PowerShell writes it.
std::string to_utf8(std::string_view bytes);

}  // namespace gradwire
