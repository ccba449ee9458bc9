#pragma once

namespace gradwire::packet {

// Makes ns-3 put its events on our Clock. Must come before any other use of ns-3; further calls do nothing.
void run_ns3_on_clock();

}  // namespace gradwire::packet
