#include "sim/memo.h"

namespace gradwire {

size_t Memo::recalls() const {
  const std::lock_guard lock(mutex_);
  return recalls_;
}

const std::any* Memo::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto known = values_.find(key);
  if (known == values_.end()) return nullptr;
  ++recalls_;
  return &known->second;
}

const std::any& Memo::keep(const Key& key, std::any&& value) {
  const std::lock_guard lock(mutex_);
  return values_.emplace(key, std::move(value)).first->second;
}

}  // namespace gradwire
