#include <fmt/core.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "io/cluster_reader.h"
#include "report/hardware.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using testing::HasSubstr;

std::string pci_element(const char* bus, const char* device_class, const std::string& inside = "", int lanes = 16) {
  return fmt::format(
      "<pci busid=\"0000:{}:00.0\" class=\"{}\" link_speed=\"16.0 GT/s PCIe\" link_width=\"{}\">{}</pci>\n", bus,
      device_class, lanes, inside);
}

// As vendors write it. The first socket has the later bus ids, and a second level of switches.
std::string two_socket_xml(int nic_lanes = 16) {
  const std::string nested =
      pci_element("31", "0x060400", pci_element("32", "0x030200") + pci_element("33", "0x030200"));
  return "<system version=\"1\">\n<cpu numaid=\"0\" vendor=\"AuthenticAMD\">" +
         pci_element("30", "0x060400", nested + pci_element("34", "0x020700", "", nic_lanes)) +
         "</cpu>\n<cpu numaid=\"1\">" +
         pci_element("10", "0x060400", pci_element("11", "0x030200") + pci_element("12", "0x020700", "", nic_lanes)) +
         pci_element("20", "0x030200") + "</cpu>\n</system>\n";
}

constexpr const char* kSmiMatrix =
    "$ nvidia-smi topo -m\n"
    "\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\x1b[0m\n"
    "GPU0\t X \tNV12\tSYS\tSYS\tPIX\tSYS\t0-15\t0\n"
    "GPU1\tNV12\t X \tSYS\tSYS\tNODE\tSYS\t0-15\t0\n"
    "GPU2\tSYS\tSYS\t X \tPIX\tSYS\tPXB\t16-31\t1\n"
    "GPU3\tSYS\tSYS\tPIX\t X \tSYS\tPXB\t16-31\t1\n"
    "NIC0\tPIX\tNODE\tSYS\tSYS\t X \tSYS\n"
    "NIC1\tSYS\tSYS\tPXB\tPXB\tSYS\t X \n\n"
    "NIC Legend:\n\n  NIC0: mlx5_0\n  NIC1: mlx5_4\n";

// Two hosts on each of two leaves, and two spines.
std::string hpcc_text(const char* uplink) {
  return fmt::format(
      "8 4 8\n4 5 6 7\n0 4 100Gbps 1us 0\n1 4 100Gbps 1us 0\n2 5 100Gbps 1us 0\n3 5 100Gbps 1us 0\n"
      "4 6 {0} 0ns 0\n4 7 {0} 0ns 0\n5 6 {0} 0ns 0\n5 7 {0} 0ns 0\nNotes follow the links.\n",
      uplink);
}

class HardwareImport : public testing::Test {
 protected:
  std::string node_from(const std::string& text, const std::string& more = "") const {
    return fmt::format(R"({{"nodes": 2, "node": {{"topology": "{}"{}}}}})", scratch_.write("node", text), more);
  }
  std::string fabric_from(const std::string& text) const {
    return fmt::format(R"({{"fabric": {{"file": "{}"}}}})", scratch_.write("fabric", text));
  }
  static Json described(const std::string& cluster) {
    const Json written = test::scenario(cluster);
    return hardware_json(cluster_of(written), resolved_cluster(written));
  }
  static std::string on(const std::string& cluster, const char* op = "all_reduce") {
    return fmt::format(
        R"({{"cluster": {}, "nccl": {{"env": {{"NCCL_ALGO": "Ring"}}}}, "collective": {{"op": "{}", "sizes": "1GiB"}}}})",
        cluster, op);
  }
  static double gigabytes_a_second(const std::string& scenario, const std::vector<std::string>& changes = {}) {
    return test::point(scenario, changes)["busbw_GBps"];
  }

  test::Scratch scratch_;
};

TEST_F(HardwareImport, XmlGivesGenerationAndAffinityInTheOrderOfBusIds) {
  const Json hardware = described(node_from(two_socket_xml()));
  const Json& gpus = hardware["nodes"][0]["gpus"];
  EXPECT_EQ(hardware["cluster"]["node"]["pcie_gen"], 4);
  EXPECT_EQ(hardware["cluster"]["node"]["cpu"], "amd");
  EXPECT_EQ(gpus[0]["to_nics"], Json({"PIX", "SYS"}));
  EXPECT_EQ(gpus[1]["to_nics"], Json({"PHB", "SYS"}));
  EXPECT_EQ(gpus[3]["to_nics"], Json({"SYS", "PXB"}));
}

TEST_F(HardwareImport, WhatAFileLeavesOpenIsListedUntilItIsGiven) {
  const std::string assumed = test::run(on(node_from(two_socket_xml())))["warnings"].dump();
  for (const char* gap : {"no known GPU", "no NIC rate", "no NVLinks", "one port"})
    EXPECT_THAT(assumed, HasSubstr(gap));
  const Json given = described(node_from(
      two_socket_xml(), R"(, "gpu": "a100-sxm-80gb", "nics": 4, "nic_rate": "100Gb/s", "interconnect": "nvswitch")"));
  EXPECT_EQ(given["warnings"], Json::array());
  EXPECT_EQ(given["cluster"]["node"]["ports_per_card"], 2);
}

TEST_F(HardwareImport, ANarrowLinkHoldsACollectiveToItsLanes) {
  // One NIC of 25 GB/s, behind PCIe 4 at 1.97 GB/s a lane.
  const std::string one_nic = R"(, "ignore_nics": "0000:12:00.0")";
  const test::Changes fast_blocks{"cluster.constants.nccl.block_rate=20"};
  const double wide = gigabytes_a_second(on(node_from(two_socket_xml(16), one_nic)), fast_blocks);
  EXPECT_LT(wide, 25);
  EXPECT_GT(wide, 0.9 * 25);
  const double narrow = gigabytes_a_second(on(node_from(two_socket_xml(4), one_nic)));
  EXPECT_LT(narrow, 4 * 1.97);
  EXPECT_GT(narrow, 0.7 * 4 * 1.97);
}

TEST_F(HardwareImport, ADumpGivesPortsRatesAndNvlinks) {
  const auto gpu = [](const char* bus, int number) {
    return pci_element(
        bus, "0x030200",
        fmt::format(R"(<gpu dev="{}" sm="80" gdr="0"><nvlink target="f" count="6" tclass="0x068000"/></gpu>)", number));
  };
  const std::string ports = R"(<nic><net name="ib0" speed="200000"/><net name="ib1" speed="200000"/></nic>)";
  const Json hardware = described(
      node_from("<system><cpu>" + pci_element("01", "0x060400", gpu("02", 1) + pci_element("03", "0x020700", ports)) +
                gpu("04", 0) + R"(<nic><net name="eth0" speed="10000"/></nic></cpu></system>)"));
  const Json& node = hardware["cluster"]["node"];
  EXPECT_EQ(node["nic_rate"], "200Gb/s");
  EXPECT_EQ(node["gpu_direct"], false);
  EXPECT_EQ(hardware["nodes"][0]["gpus"][1]["to_gpus"], Json({"NV6", "X"}));
  EXPECT_EQ(hardware["nodes"][0]["gpus"][1]["to_nics"], Json({"PIX", "PIX"}));
  EXPECT_THAT(hardware["warnings"].dump(), HasSubstr("eth0 is left out"));
}

TEST_F(HardwareImport, VirtualInterfacesAreNoNicsAndTheKernelsOwnMeanSockets) {
  const std::string cluster = node_from(
      "<system><cpu>" + pci_element("01", "0x030200") +
      pci_element("02", "0x020000", R"(<nic><net name="enp2s0" speed="1000" maxconn="65536" gdr="0"/></nic>)") +
      R"(<nic><net name="docker0" speed="10000"/><net name="veth12" speed="10000"/></nic></cpu></system>)");
  EXPECT_EQ(described(cluster)["cluster"]["transport"], "socket");
  EXPECT_NEAR(gigabytes_a_second(on(cluster)), 1.0 / 8, 0.015);
}

TEST_F(HardwareImport, TheMatrixOfNvidiaSmiComesBackOut) {
  const Json node = described(node_from(kSmiMatrix))["nodes"][0];
  EXPECT_EQ(node["gpus"][0]["to_gpus"], Json({"X", "NV12", "SYS", "SYS"}));
  EXPECT_EQ(node["gpus"][2]["to_gpus"], Json({"SYS", "SYS", "X", "PIX"}));
  EXPECT_EQ(node["gpus"][0]["to_nics"], Json({"PIX", "SYS"}));
  EXPECT_EQ(node["gpus"][1]["to_nics"], Json({"PHB", "SYS"}));
  EXPECT_EQ(node["gpus"][3]["to_nics"], Json({"SYS", "PXB"}));
  const Json fewer = described(node_from(kSmiMatrix, R"(, "ignore_nics": ["mlx5_0"])"))["nodes"][0]["nics"];
  ASSERT_EQ(fewer.size(), 1);
  EXPECT_EQ(fewer[0]["name"], "mlx5_4");
}

TEST_F(HardwareImport, AListedFabricActsAsTheGeneratedOneThatItDescribes) {
  const std::string nodes =
      R"({"nodes": 4, "transport": "roce", "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"}, "fabric": )";
  const double generated =
      test::time_us(on(nodes + R"({"kind": "leaf-spine", "nodes_per_leaf": 2, "oversubscription": 10}})", "alltoall"));
  const double listed = test::time_us(on(nodes + R"({
      "switches": [{"name": "a", "nodes": "0-1"}, {"name": "b", "nodes": [2, 3]}, "s", "t"],
      "links": [{"from": ["a", "b"], "to": ["s", "t"], "rate": "5Gb/s", "count": 2}]}})",
                                         "alltoall"));
  EXPECT_NEAR(listed / generated, 1, 0.01);
  EXPECT_NEAR(test::time_us(on(fabric_from(hpcc_text("10Gbps")), "alltoall")) / generated, 1, 0.01);
}

TEST_F(HardwareImport, AHashedFlowTakesOneCableAndASpreadOneAll) {
  const std::string scenario = on(fabric_from(hpcc_text("8Gbps")));
  const std::string one_channel = "nccl.env.NCCL_MAX_NCHANNELS=1";
  EXPECT_NEAR(gigabytes_a_second(scenario, {one_channel}), 2, 0.1);
  EXPECT_NEAR(gigabytes_a_second(scenario, {one_channel, "cluster.fabric.routing=ecmp"}), 1, 0.05);
}

TEST_F(HardwareImport, SimAiTextGivesTheNodesEvenOverAPreset) {
  std::string text = "7 2 2 1 8 H800\n4 5 6\n";
  for (int gpu = 0; gpu < 4; ++gpu)
    text += fmt::format("{0} {1} 2880Gbps 0.000025ms 0\n{0} 6 200Gbps 0.0005ms 0\n", gpu, 4 + gpu / 2);
  const Json cluster = resolved_cluster(test::scenario(fabric_from(text), {"from=oci-bm-gpu4.8"}));
  EXPECT_EQ(cluster["nodes"], 2);
  EXPECT_EQ(cluster["node"]["gpus"], 2);
  EXPECT_EQ(cluster["node"]["nics"], 2);
  EXPECT_EQ(cluster["node"]["nic_rate"], "200Gb/s");
  EXPECT_EQ(cluster["node"]["gpu"]["name"], "h800");
}

TEST_F(HardwareImport, TheCommandPrintsTheMatrix) {
  const test::Outcome outcome = test::command("hardware --topology " + scratch_.write("smi.txt", kSmiMatrix));
  EXPECT_THAT(outcome.out, testing::ContainsRegex("GPU1 +NV12 +X +SYS +SYS +PHB +SYS"));
  EXPECT_THAT(outcome.err, HasSubstr("assumed"));
}

TEST_F(HardwareImport, BadFilesAreRefusedWithTheirLine) {
  const auto node_refusal = [&](const std::string& text) { return test::refusal(on(node_from(text))); };
  const auto fabric_refusal = [&](const std::string& text) { return test::refusal(on(fabric_from(text))); };
  EXPECT_THAT(node_refusal("<system>\n<cpu>"), HasSubstr("line 2: not valid XML"));
  EXPECT_THAT(node_refusal("<system><cpu/></system>"), HasSubstr("0 GPUs"));
  EXPECT_THAT(node_refusal(R"(<system><cpu><pci busid="0000:00:20.0"/></cpu></system>)"), HasSubstr("bus ids only"));
  EXPECT_THAT(node_refusal(two_socket_xml(99)), HasSubstr("link_width=\"99\""));
  EXPECT_THAT(node_refusal("GPU0 GPU1\nGPU0 X NV2\nGPU1 SYS X"), HasSubstr("line 3: \"SYS\" under \"GPU0\" differs"));
  EXPECT_THAT(fabric_refusal(hpcc_text("100G")), HasSubstr("line 7: the rate: \"100G\""));
  EXPECT_THAT(fabric_refusal("3 1 2\n2\n0 2 1Gbps 1us 0\n"), HasSubstr("1 more links"));
  EXPECT_THAT(fabric_refusal("4 2 2\n2 3\n0 2 1Gbps 1us 0\n1 3 1Gbps 1us 0\n"), HasSubstr("no path"));
  EXPECT_THAT(test::refusal(on(R"({"nodes": 2, "fabric": {"switches": [{"name": "a", "nodes": 0}]}})")),
              HasSubstr("NIC 0 of node 1 is on no switch"));
}

}  // namespace
}  // namespace gradwire
