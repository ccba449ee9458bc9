#include "scenario/training.h"

#include "sim/error.h"

namespace gradwire {

int training_gpus(const Json& /*training*/) { return 0; }

PreparedTraining prepare_training(Fields& /*training*/, const Context& /*context*/) {
  throw InputError("training: not modelled yet");
}

}  // namespace gradwire
