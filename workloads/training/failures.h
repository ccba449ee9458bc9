#pragma once

namespace gradwire {

// A job that fails at random, restarts from its last checkpoint, and may fail while it restarts. All in seconds.
struct Failures {
  double mean_time_between = 0;
  double restart = 0;
  double checkpoint = 0;

  // The share of time that goes to work which is kept, with `interval` of work between checkpoints.
  double goodput(double interval) const;
  double best_interval() const;
};

}  // namespace gradwire
