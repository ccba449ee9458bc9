#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "sim/units.h"

namespace gradwire {

// Items by time, and those of one time in the order in which they came. Time never goes back, so this is a radix heap:
// an item waits in the list for the highest digit in which its time differs from the present, and moves to a lower
// one as the present draws near. It moves about twice, however many others wait.
template <class Item>
class EventQueue {
 public:
  Duration present() const { return Duration(static_cast<int64_t>(present_)); }
  bool has_due() const { return due_.first != kNone; }
  bool has_later() const { return filled_levels_ != 0; }

  // `time` must not be before the present.
  void push(Duration time, const Item& item) {
    if (free_ == kNone) {
      free_ = nodes_.size();
      nodes_.push_back({.next = kNone});
    }
    const uint32_t index = free_;
    free_ = nodes_[index].next;
    nodes_[index].time = time.count();
    nodes_[index].item = item;
    file(index);
  }

  Item pop_due() {
    const uint32_t index = due_.first;
    due_.first = nodes_[index].next;
    nodes_[index].next = free_;
    free_ = index;
    return nodes_[index].item;
  }

  // The earliest time after the present. Needs has_later().
  Duration next_time() const {
    const int level = std::countr_zero(filled_levels_);
    return Duration(static_cast<int64_t>(lists_[level][std::countr_zero(filled_digits_[level])].earliest));
  }

  // Makes the earliest time the present. Needs has_later() and nothing due.
  void advance() {
    const int level = std::countr_zero(filled_levels_);
    uint64_t& digits = filled_digits_[level];
    const List list = lists_[level][std::countr_zero(digits)];
    digits &= digits - 1;
    if (digits == 0) filled_levels_ &= filled_levels_ - 1;
    present_ = list.earliest;
    if (list.first == list.last) {
      due_ = list;
      return;
    }
    for (uint32_t index = list.first; index != kNone;) {
      const uint32_t next = nodes_[index].next;
      file(index);
      index = next;
    }
  }

  // Only while it is empty.
  void rewind(Duration time) { present_ = time.count(); }

 private:
  static constexpr uint32_t kNone = ~0U;
  static constexpr int kDigitBits = 6;
  static constexpr int kDigits = 1 << kDigitBits;
  static constexpr int kLevels = 64 / kDigitBits + 1;

  struct Node {
    uint64_t time;
    Item item;
    uint32_t next;
  };
  struct List {
    uint32_t first;
    uint32_t last;
    uint64_t earliest;
  };

  void file(uint32_t index) {
    const uint64_t time = nodes_[index].time;
    nodes_[index].next = kNone;
    List* list = &due_;
    bool is_empty = !has_due();
    if (time != present_) {
      const auto level = static_cast<unsigned>(std::bit_width(time ^ present_) - 1) / kDigitBits;
      const uint64_t digit = (time >> (level * kDigitBits)) % kDigits;
      list = &lists_[level][digit];
      is_empty = (filled_digits_[level] >> digit) % 2 == 0;
      filled_digits_[level] |= uint64_t{1} << digit;
      filled_levels_ |= 1U << level;
    }
    if (is_empty) {
      *list = {index, index, time};
      return;
    }
    nodes_[list->last].next = index;
    list->last = index;
    if (time < list->earliest) list->earliest = time;
  }

  uint64_t present_ = 0;
  std::vector<Node> nodes_;
  uint32_t free_ = kNone;
  List due_{kNone, kNone, 0};
  uint32_t filled_levels_ = 0;
  std::array<uint64_t, kLevels> filled_digits_{};
  std::array<std::array<List, kDigits>, kLevels> lists_{};
};

}  // namespace gradwire
