#include "models/transport/socket_stream.h"

#include <algorithm>
#include <cmath>

#include "sim/hash.h"

namespace gradwire {
namespace {

constexpr int kSettlingMessages = 8;

// Log-normal, with mean 1 and this standard deviation.
double rate_factor(double deviation, uint64_t hash) {
  if (deviation == 0) return 1;
  const double variance = std::log1p(deviation * deviation);
  return std::exp(std::sqrt(variance) * normal_draw(hash) - variance / 2);
}

// The mean of the longest of n exponential waits, in units of one's mean.
double harmonic_number(int n) {
  double sum = 0;
  for (int i = 1; i <= n; ++i) sum += 1.0 / i;
  return sum;
}

}  // namespace

Rate SocketSetup::rate_of(int socket, uint64_t draw) const {
  return std::min(flow_rates[socket] * rate_factor(spread, hash_of(draw, socket)), ceilings[socket]);
}

int64_t SocketSetup::kernel_room(double payload) const {
  // The proxy's own copying is part of the engine's transfer, so it cannot be ahead of that.
  if (threads == 0) return 0;
  const double bytes = std::max(1.0, payload * bytes_per_payload);
  return static_cast<int64_t>(sockets() * (send_buffer + kernel_buffer).real() / bytes);
}

int64_t SocketSetup::dealt_blindly(double payload, uint64_t draw) const {
  if (!deals_dynamically) return 0;
  bool is_unequal = false;
  for (int socket = 1; socket < sockets(); ++socket) is_unequal |= rate_of(socket, draw) != rate_of(0, draw);
  const double bytes = std::max(1.0, payload * bytes_per_payload);
  const double backlog = send_buffer.real() + SocketStream::kQueue * std::min(piece.real(), bytes);
  return is_unequal ? static_cast<int64_t>(std::ceil(sockets() * backlog / bytes)) : 0;
}

// Returns when it starts on the piece. A thread never blocks, so a slow socket does not hold up its others.
double SocketStream::Helper::take(double now, double work) {
  const double start = std::max(worked, now);
  worked = start + work;
  return start;
}

void SocketStream::Helper::poll(double from, double until) {
  polled += std::max(0.0, until - std::max(from, idle));
  idle = std::max(idle, until);
}

SocketStream::SocketStream(const SocketFlows& flows, double payload)
    : setup_(flows.setup),
      draw_(flows.draw),
      bytes_(payload * setup_->bytes_per_payload),
      flows_(setup_->sockets()),
      senders_(setup_->threads),
      receivers_(setup_->threads) {
  const SocketSetup& setup = *setup_;
  for (int socket = 0; socket < setup.sockets(); ++socket) flows_[socket].rate = setup.rate_of(socket, draw_).count();
  if (!setup.may_lack_cores()) return;
  // Waits for a core are random, and each step of a collective ends with its unluckiest node's. The logarithm is the
  // form that fitted our loopback runs best.
  const double threads_per_core = polling_threads() / setup.cores;
  crowding_ = std::log(std::max(1.0, threads_per_core)) * harmonic_number(setup.nodes);
}

// How long a piece holds up its flow.
double SocketStream::stall(double bytes) const {
  if (crowding_ == 0) return 0;
  return bytes *
         (crowding_ * setup_->crowded_copy / setup_->thread_rate.count() + proxy_turn() / 2 / setup_->piece.real());
}

// The proxy yields its core to helpers that never do. Fast Socket's deals a socket one chunk in each turn that it gets,
// so rare turns make the deal even whatever the flows' rates, and a chunk waits half a turn on average. A short
// chunk is charged its share.
double SocketStream::proxy_turn() const {
  return setup_->deals_dynamically ? 2 * crowding_ * in_seconds(setup_->core_wait) : 0;
}

Rate SocketStream::crowded_rate(Rate flow, double piece) const {
  return Rate(piece / std::max(proxy_turn() * piece / setup_->piece.real(), piece / flow.count() + stall(piece)));
}

// A helper polls for as long as it has an unfinished piece, however slowly the bytes come.
double SocketStream::polling_threads() const {
  double each = 2.0 * setup_->threads;
  if (!setup_->spins) {
    SocketStream trial = *this;
    const double time =
        trial.run_loop({.window = 2, .in_flight = 2, .messages = kSettlingMessages}, in_seconds(setup_->round_trip));
    double polled = 0;
    for (int thread = 0; thread < setup_->threads; ++thread) {
      polled += trial.senders_[thread].polled + trial.receivers_[thread].polled;
    }
    each = polled > 0 ? polled / time : 0;
  }
  // However brief its work, a helper needs a core for it.
  return setup_->callers + std::max(1.0, setup_->connections_per_node * each);
}

double SocketStream::run_loop(const Load& load, double turnaround) {
  std::vector<double> freed(load.window);
  std::vector<double> returned(std::min(load.in_flight, load.messages));
  for (int64_t message = 0; message < load.messages; ++message) {
    double& slot = freed[message % load.window];
    double& data = returned[message % load.in_flight];
    data = deliver(std::max(slot, data)) + turnaround;
    slot = std::min(accepted_, delivered_);
  }
  return delivered_;
}

double SocketStream::period(const Load& load) const {
  const double payload = bytes_ / setup_->bytes_per_payload;
  const int64_t in_flight = std::min(load.in_flight, load.window + setup_->kernel_room(payload));
  const auto time_of = [&](int64_t count) { return SocketStream(*this).run_loop({load.window, in_flight, count}, 0); };
  const int64_t span = std::min(load.window, in_flight) * kSettlingMessages * (setup_->varies_in_time() ? 8 : 1);
  const auto period_after = [&](int64_t first, int64_t count) {
    return (time_of(first + count) - time_of(first)) / static_cast<double>(count);
  };
  const int64_t blind = setup_->dealt_blindly(payload, draw_);
  if (blind == 0) return period_after(span, span);
  // The first messages go at the slowest flow's pace, which a short stream never makes up for.
  const int64_t opening = std::clamp<int64_t>(load.messages - 1, 1, span + 2 * blind);
  const int64_t rest = load.messages - 1 - opening;
  if (rest <= 0) return period_after(1, opening);
  return std::lerp(period_after(1, opening), period_after(opening, span),
                   static_cast<double>(rest) / static_cast<double>(opening + rest));
}

// The acknowledgement that a piece sent in place waits for holds up only its socket's queue.
Duration SocketStream::accepted() const { return origin_ + seconds(std::min(accepted_, delivered_)); }

Duration SocketStream::post(Duration now) {
  if (pieces_ == 0) origin_ = now;
  return origin_ + seconds(deliver(in_seconds(now - origin_)));
}

double SocketStream::deliver(double now) {
  const SocketSetup& setup = *setup_;
  dealt_ = std::max(dealt_, now);
  if (bytes_ <= setup.inline_limit.real()) return delivered_ = std::max(delivered_, dealt_);
  double piece = setup.piece.real();
  if (!setup.deals_dynamically) {
    // NCCL polls only its oldest request, so at each end a message starts when the last has ended.
    dealt_ = std::max(dealt_, accepted_);
    announced_ = delivered_;
    piece = std::max(piece, std::ceil(bytes_ / setup.sockets()));
  }
  const auto pieces = static_cast<int64_t>(std::ceil(bytes_ / piece));
  for (int64_t index = 0; index < pieces; ++index) {
    dealt_ += in_seconds(setup.handover);
    announced_ += in_seconds(setup.handover);
    delivered_ = std::max(delivered_, deliver_piece(std::min(piece, bytes_ - static_cast<double>(index) * piece)));
  }
  // In strict turn, a sliver after each full piece would leave every other socket next to nothing, and halve the rate
  // for a byte more. No run has shown such a cliff, so the socket that took a sliver keeps its turn.
  if (pieces > 1 && bytes_ < (static_cast<double>(pieces) - 0.5) * piece) --last_socket_;
  // Helpers fall asleep only in a lull, so waking them delays a message but does not slow a stream.
  return delivered_ + in_seconds(wake_up());
}

// The next in turn. Fast Socket passes over those whose queue is full, and knows nothing else of their speed.
int SocketStream::next_socket() {
  const int sockets = setup_->sockets();
  const auto free_at = [&](int socket) {
    const Flow& flow = flows_[socket];
    return std::max({dealt_, flow.next_turn, flow.sent[flow.oldest]});
  };
  int chosen = (last_socket_ + 1) % sockets;
  if (setup_->deals_dynamically) {
    for (int step = 2; step <= sockets && free_at(chosen) > dealt_; ++step) {
      const int other = (last_socket_ + step) % sockets;
      if (free_at(other) < free_at(chosen)) chosen = other;
    }
    dealt_ = free_at(chosen);
  }
  return last_socket_ = chosen;
}

double SocketStream::time_on_flow(int socket, double bytes, double begin) const {
  const SocketSetup& setup = *setup_;
  double rate = flows_[socket].rate;
  if (setup.drift > 0) {
    const auto epoch = static_cast<int64_t>(begin / in_seconds(setup.drift_time));
    rate = std::min(rate * rate_factor(setup.drift, hash_of(draw_, socket, epoch)), setup.ceilings[socket].count());
  }
  // What follows a lost packet cannot be read until it has been sent again.
  const bool loses_packet =
      setup.loss_per_byte > 0 && uniform_draw(hash_of(draw_, -1, pieces_)) < -std::expm1(-setup.loss_per_byte * bytes);
  return bytes / rate + stall(bytes) + (loses_packet ? in_seconds(setup.round_trip) : 0);
}

double SocketStream::deliver_piece(double bytes) {
  const SocketSetup& setup = *setup_;
  const int socket = next_socket();
  Flow& flow = flows_[socket];
  flow.next_turn = dealt_ + proxy_turn() * bytes / setup.piece.real();
  ++pieces_;
  if (setup.threads == 0) {
    const double begin = std::max(dealt_, flow.drained);
    return flow.drained = begin + time_on_flow(socket, bytes, begin);
  }
  const double work = bytes / setup.thread_rate.count();

  Helper& sender = senders_[socket % setup.threads];
  const bool is_in_place = setup.zero_copy_from && bytes >= setup.zero_copy_from->real();
  const double start = sender.take(dealt_, is_in_place ? bytes / setup.zero_copy_rate.count() : work);
  const double begin = std::max(start, flow.drained);
  flow.drained = std::max(sender.worked, begin + time_on_flow(socket, bytes, begin));
  // The sender hears nothing of a slow flow until the kernel's buffer is full.
  const double sent =
      is_in_place ? flow.drained + in_seconds(setup.round_trip)
                  : std::max(start + setup.copy_share * work, flow.drained - setup.send_buffer.real() / flow.rate);
  sender.poll(start, sent);
  accepted_ = std::max(accepted_, sent);

  // The receiver follows the sender's deal in order, so a full queue holds back the other sockets too.
  announced_ = std::max({announced_, dealt_, flow.read[flow.oldest]});
  Helper& receiver = receivers_[socket % setup.threads];
  const double reading = receiver.take(announced_, work);
  const double read = std::max(reading + setup.copy_share * work, flow.drained);
  receiver.poll(reading, read);

  flow.sent[flow.oldest] = sent;
  flow.read[flow.oldest] = read;
  flow.oldest = (flow.oldest + 1) % kQueue;
  return read;
}

}  // namespace gradwire
