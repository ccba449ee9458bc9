#include <nlohmann/json.hpp>
#include <ostream>

#include "app/command.h"
#include "io/schema.h"

namespace gradwire {

Command schema_command() {
  const auto run = [](const Arguments& /*arguments*/, Console& console) {
    console.out << scenario_schema().dump(2) << '\n';
    return 0;
  };
  return {"schema", "Print a JSON Schema of scenario files, for editors", {}, run, {"schema"}};
}

}  // namespace gradwire
