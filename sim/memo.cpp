#include "sim/memo.h"

namespace gradwire {

Memo::Entry& Memo::entry_for(const Key& key) {
  const std::lock_guard lock(mutex_);
  return entries_[key];
}

}  // namespace gradwire
