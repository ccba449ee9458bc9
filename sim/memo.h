#pragma once

#include <any>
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
    const Key key(signature, typeid(Work));
    const std::any* known = find(key);
    return std::any_cast<Value>(known != nullptr ? *known : keep(key, work()));
  }

  // How often it has spared the work.
  size_t recalls() const;

 private:
  using Key = std::pair<uint64_t, std::type_index>;

  const std::any* find(const Key& key);
  const std::any& keep(const Key& key, std::any&& value);

  mutable std::mutex mutex_;
  std::map<Key, std::any> values_;
  size_t recalls_ = 0;
};

// Without a memo, it does the work.
template <class Work>
auto recalled(Memo* memo, uint64_t signature, Work work) {
  return memo != nullptr ? memo->recall_or(signature, work) : work();
}

}  // namespace gradwire
