#pragma once

#include "models/packet/wire.h"

namespace gradwire::packet {

// One direction of an open TCP connection, as a program sees it through two sockets. Positions count its bytes.
class TcpStream {
 public:
  struct Events {
    Action writable;  // Also when more has been acknowledged.
    Action readable;
  };

  virtual ~TcpStream() = default;

  // What the kernel would take now.
  virtual int64_t room() const = 0;
  virtual void write(int64_t bytes) = 0;
  virtual void read(int64_t bytes) = 0;

  int64_t written() const { return written_; }
  int64_t acknowledged() const { return acknowledged_; }
  int64_t arrived() const { return arrived_; }
  int64_t unread() const { return arrived_ - read_; }

 protected:
  int64_t written_ = 0;
  int64_t acknowledged_ = 0;
  int64_t arrived_ = 0;
  int64_t read_ = 0;
};

std::unique_ptr<TcpStream> make_tcp_stream(World& world, const Schedule::Flow& flow, TcpStream::Events events);

}  // namespace gradwire::packet
