#pragma once

#include <any>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <typeindex>

namespace gradwire {

// The simulations of a study repeat much of each other's work: a search comes back to its winner, and most of a fit's
// changes leave most collectives as they were. This keeps results by a hash of all that went into them, so it changes
// no answer. Threads may share it.
class Memo {
 public:
  // Each place that calls this has signatures of its own.
  template <class Work>
  auto recall_or(uint64_t signature, Work work) {
    using Value = decltype(work());
    Entry& entry = entry_for({signature, typeid(Work)});
    // A thread that finds another at the same work waits for it.
    const std::lock_guard lock(entry.mutex);
    if (entry.value.has_value()) {
      ++recalls_;
    } else {
      entry.value = work();
    }
    return std::any_cast<Value>(entry.value);
  }

  // How often it has spared the work.
  size_t recalls() const { return recalls_; }

 private:
  using Key = std::pair<uint64_t, std::type_index>;

  struct Entry {
    std::mutex mutex;
    std::any value;
  };

  Entry& entry_for(const Key& key);

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::atomic<size_t> recalls_ = 0;
};

// Without a memo, it does the work.
template <class Work>
auto recalled(Memo* memo, uint64_t signature, Work work) {
  return memo != nullptr ? memo->recall_or(signature, work) : work();
}

}  // namespace gradwire
