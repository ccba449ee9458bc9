#include "app/progress.h"

#include <fmt/core.h>

#include <ostream>

namespace gradwire {

Progress::Progress(Console& console, std::string activity) : activity_(std::move(activity)) {
  if (console.shows_progress) ticker_ = std::thread([this, &console] { show(console); });
}

Progress::~Progress() {
  {
    const std::lock_guard lock(mutex_);
    is_over_ = true;
  }
  ended_.notify_all();
  if (ticker_.joinable()) ticker_.join();
}

void Progress::update(size_t done, size_t total) {
  const std::lock_guard lock(mutex_);
  constexpr size_t kBarWidth = 20;
  const std::string bar(total > 0 ? kBarWidth * std::min(done, total) / total : 0, '#');
  counts_ = fmt::format("[{:<{}}] {} of {}, ", bar, kBarWidth, done, total);
}

void Progress::show(Console& console) {
  constexpr std::string_view kClearLine = "\r\033[K";
  std::unique_lock lock(mutex_);
  int elapsed = 0;
  while (!ended_.wait_for(lock, std::chrono::seconds(1), [this] { return is_over_; })) {
    console.err << fmt::format("{}{}: {}{} s", kClearLine, activity_, counts_, ++elapsed) << std::flush;
  }
  if (elapsed > 0) console.err << kClearLine << std::flush;
}

}  // namespace gradwire
