// Progress goes to the page, which keeps the clock itself.
#include "app/progress.h"

#include <emscripten.h>

EM_JS_DEPS(progress, "$UTF8ToString")
EM_JS(void, post_progress, (const char* activity, size_t done, size_t total),
      { Module.onProgress(UTF8ToString(activity), done, total); })

namespace gradwire {

Progress::Progress(Console& /*console*/, std::string activity) : activity_(std::move(activity)) { update(0, 0); }

Progress::~Progress() = default;

void Progress::update(size_t done, size_t total) { post_progress(activity_.c_str(), done, total); }

}  // namespace gradwire
