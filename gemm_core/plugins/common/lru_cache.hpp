// A thread-safe LRU cache, used for plans.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace gemm_core {

// A map that evicts its least recently used entry when full. Values are shared pointers, so an
// evicted value lives until its last user is done.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  template <typename Comparable = Key>
  std::shared_ptr<Value> find(const Comparable& key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  // Inserts a value and returns it, or returns the one that another thread inserted first.
  std::shared_ptr<Value> insert(const Key& key, std::shared_ptr<Value> value) {
    std::shared_ptr<Value> evicted;  // destroyed after the unlock, as that may wait for a GPU
    const std::lock_guard lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) return found->second->second;
    entries_.emplace_front(key, value);
    index_.emplace(key, entries_.begin());
    if (entries_.size() > capacity_) {
      evicted = std::move(entries_.back().second);
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return value;
  }

 private:
  using Entries = std::list<std::pair<Key, std::shared_ptr<Value>>>;

  const size_t capacity_;
  std::mutex mutex_;
  Entries entries_;
  std::map<Key, typename Entries::iterator, std::less<>> index_;
};

}  // namespace gemm_core
