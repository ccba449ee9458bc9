#pragma once

#include <span>
#include <string>
#include <string_view>

#include "sim/units.h"

namespace gradwire {

// Each reads text as people write it, and throws InputError with the reason and the fix; the caller adds the key.

// "1GiB", "100 MB", "4096". A bare K, M or G is a power of 1024, as in nccl-tests.
Bytes parse_bytes(std::string_view text);
// "100Gb/s", "100 Gbps", "12.5GB/s". Only the case of the b tells bits from bytes.
Rate parse_rate(std::string_view text);
// "2us", "10 ms", "3h", "30 days"; in seconds, since a Duration cannot hold a whole run.
double parse_seconds(std::string_view text);
// "300B", "1.4T", "1e9", "2,048".
double parse_count(std::string_view text);

// Lower case without spaces, hyphens and underscores: "AllReduce" and "all_reduce" are one name.
std::string simplified(std::string_view name);
// Advice for a name that is not among the known: the nearest, if one is near, and the choices, if they are few.
std::string suggestion(std::string_view name, std::span<const std::string> known);

}  // namespace gradwire
