#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "app/command.h"

namespace gradwire {

// While it lives, and once a second has passed, keeps a line on the terminal with the time spent so far.
class Progress {
 public:
  Progress(Console& console, std::string activity);
  ~Progress();

  // Any thread may call it.
  void update(size_t done, size_t total);

 private:
  void show(Console& console);

  std::string activity_;
  std::string counts_;
  bool is_over_ = false;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::thread ticker_;
};

}  // namespace gradwire
