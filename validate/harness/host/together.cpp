#include "host/together.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "host/rendezvous.h"

namespace probe {

void run_together(const std::vector<int>& ranks, const std::string& what, double timeout_s,
                  const std::function<void(size_t)>& work, const Fatal& fatal) {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<int> running = ranks;
  std::string failure;

  const auto run = [&](size_t i) {
    std::string error;
    try {
      work(i);
    } catch (const std::exception& thrown) {
      error = name_ranks({ranks[i]}) + " failed in " + what + ": " + thrown.what();
    }
    const std::lock_guard lock(mutex);
    running.erase(std::find(running.begin(), running.end(), ranks[i]));
    if (failure.empty()) failure = error;
    changed.notify_one();
  };
  std::vector<std::thread> threads;
  threads.reserve(ranks.size());
  for (size_t i = 0; i < ranks.size(); ++i) threads.emplace_back(run, i);

  std::unique_lock lock(mutex);
  if (!changed.wait_until(lock, after(timeout_s), [&] { return running.empty() || !failure.empty(); })) {
    failure = name_ranks(running) + " did not finish " + what +
              " within --timeout. If another process reported an error, that is the cause; else rerun with "
              "NCCL_DEBUG=INFO";
  }
  if (!failure.empty()) fatal(failure);
  lock.unlock();
  for (std::thread& thread : threads) thread.join();
}

}  // namespace probe
