// Included before every source. It covers two ways in which Emscripten's libc++ differs from libstdc++.
#pragma once

#include <version>

// Our code takes the iterators of arrays and string views for pointers, as clang-tidy asks it to.
#undef _LIBCPP_ABI_USE_WRAP_ITER_IN_STD_ARRAY
#undef _LIBCPP_ABI_USE_WRAP_ITER_IN_STD_STRING_VIEW

#include <charconv>

namespace std {

// libc++ has it for integers only.
from_chars_result from_chars(const char* first, const char* last, double& value);

}  // namespace std
