#include "gpu/machine.h"

#include <dlfcn.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>

#include "gpu/handles.h"

namespace probe {
namespace {

// NVML comes with the driver and its header does not, so it is called by name. 0 is success.
template <class... Arguments>
bool nvml(const char* function, Arguments... arguments) {
  static void* const library = [] {
    void* handle = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    void* init = handle != nullptr ? dlsym(handle, "nvmlInit_v2") : nullptr;
    return init != nullptr && reinterpret_cast<int (*)()>(init)() == 0 ? handle : nullptr;
  }();
  void* symbol = library != nullptr ? dlsym(library, function) : nullptr;
  return symbol != nullptr && reinterpret_cast<int (*)(Arguments...)>(symbol)(arguments...) == 0;
}

constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "name the GPU");
  return device;
}

std::string pci_address(int device) {
  std::array<char, 32> text{};
  check(cudaDeviceGetPCIBusId(text.data(), text.size(), device), "find the GPU's address");
  std::transform(text.begin(), text.end(), text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text.data();
}

template <class... Arguments>
std::optional<unsigned> query(int device, const char* function, Arguments... arguments) {
  void* handle = nullptr;
  unsigned value = 0;
  if (!nvml("nvmlDeviceGetHandleByPciBusId_v2", pci_address(device).c_str(), &handle)) return std::nullopt;
  return nvml(function, handle, arguments..., &value) ? std::optional(value) : std::nullopt;
}

void add_if_known(Json& object, const char* key, std::optional<unsigned> value, double scale = 1) {
  if (value) object[key] = *value * scale;
}

std::string first_line(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", std::gmtime(&now));
  return text.data();
}

utsname system_names() {
  utsname names{};
  uname(&names);
  return names;
}

Json describe_gpu(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  Json gpu = {{"name", properties.name},
              {"compute_capability", std::to_string(properties.major) + '.' + std::to_string(properties.minor)},
              {"sms", properties.multiProcessorCount},
              {"memory_bytes", properties.totalGlobalMem},
              {"l2_bytes", properties.l2CacheSize}};
  add_if_known(gpu, "max_sm_MHz", query(device, "nvmlDeviceGetMaxClockInfo", kSmClock));
  add_if_known(gpu, "max_memory_MHz", query(device, "nvmlDeviceGetMaxClockInfo", kMemoryClock));
  add_if_known(gpu, "power_limit_W", query(device, "nvmlDeviceGetEnforcedPowerLimit"), 1e-3);
  return joined(gpu, describe_placement(device));
}

}  // namespace

int visible_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  throw std::runtime_error(std::string("no usable GPU (") + cudaGetErrorString(status) +
                           "). Check that nvidia-smi lists one, that CUDA_VISIBLE_DEVICES does not hide it, and that "
                           "the driver supports CUDA " +
                           std::to_string(CUDART_VERSION / 1000));
}

std::string host_name() { return system_names().nodename; }

Json describe_machine() {
  std::array<char, 96> driver{};
  nvml("nvmlSystemGetDriverVersion", driver.data(), static_cast<unsigned>(driver.size()));
  const Json system = {
      {"driver", driver.data()},
      {"cuda", std::to_string(CUDART_VERSION / 1000) + '.' + std::to_string(CUDART_VERSION % 1000 / 10)},
      {"linux", system_names().release},
      {"cpus", std::thread::hardware_concurrency()},
      {"tcp_congestion_control", first_line("/proc/sys/net/ipv4/tcp_congestion_control")}};
  return {{"started", utc_now()}, {"gpu", describe_gpu(current_device())}, {"system", system}};
}

Json describe_placement(int device) {
  constexpr unsigned kMostNvlinks = 36;
  const std::string address = pci_address(device);
  Json placement = {{"pci", address}};
  add_if_known(placement, "pcie_gen", query(device, "nvmlDeviceGetMaxPcieLinkGeneration"));
  add_if_known(placement, "pcie_lanes", query(device, "nvmlDeviceGetCurrPcieLinkWidth"));
  const std::string numa = first_line("/sys/bus/pci/devices/" + address + "/numa_node");
  if (!numa.empty() && numa != "-1") placement["numa_node"] = std::stoi(numa);
  std::optional<unsigned> nvlinks;
  for (unsigned link = 0; link < kMostNvlinks; ++link) {
    if (const auto active = query(device, "nvmlDeviceGetNvLinkState", link)) nvlinks = nvlinks.value_or(0) + *active;
  }
  add_if_known(placement, "nvlinks", nvlinks);
  return placement;
}

Json read_sensors() {
  Json sensors = Json::object();
  add_if_known(sensors, "sm_MHz", query(current_device(), "nvmlDeviceGetClockInfo", kSmClock));
  add_if_known(sensors, "power_W", query(current_device(), "nvmlDeviceGetPowerUsage"), 1e-3);
  return sensors;
}

}  // namespace probe
