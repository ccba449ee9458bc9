#pragma once

#include <cstddef>
#include <vector>

namespace gradwire {

// Gaussian-process regression over a fixed set of points, learning their values one by one (Rasmussen and Williams,
// 2006, chapter 2). The covariance of two points at distance d is 1 + exp(-d) times a scale that is estimated from
// the values. Each observation costs time in proportion to the points times the observations so far.
class GaussianProcess {
 public:
  explicit GaussianProcess(std::vector<std::vector<double>> points);

  // Notes that this point's value is on its way, which already narrows the deviations near it.
  void expect(size_t point);
  // Values come in the order in which they were expected.
  void observe(double value);

  double mean(size_t point) const { return means_[point]; }
  double deviation(size_t point) const;

 private:
  double covariance(size_t one, size_t other) const;

  std::vector<std::vector<double>> points_;
  std::vector<double> means_;
  std::vector<double> variances_;  // Before scaling.
  std::vector<size_t> expected_;
  // By expected point: its column of the covariance's Cholesky factor, carried on over all points.
  std::vector<std::vector<double>> columns_;
  size_t observed_ = 0;
  double squared_surprises_ = 0;
};

}  // namespace gradwire
