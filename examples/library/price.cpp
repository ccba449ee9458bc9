// Prices GPT-3 on 512 GPUs of the cluster that its argument names.
#include <gradwire/gradwire.h>

#include <iostream>
#include <stdexcept>

int main(int argc, char** argv) {
  const std::string cluster = argc > 1 ? argv[1] : "oci-bm-gpu4.8";
  const std::string training = R"({"model": "gpt3-175b", "gpus": 512, "tokens": "300B"})";
  try {
    std::cout << gradwire::run(R"({"cluster": {"from": ")" + cluster + R"("}, "training": )" + training + "}");
  } catch (const std::invalid_argument& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
