#include "models/nccl/binary_tree.h"

namespace gradwire::nccl {
namespace {

int first_tree_parent(int node, int count) {
  if (node == 0) return -1;
  const int lowest_bit = node & -node;
  const int parent = (node - lowest_bit) | (2 * lowest_bit);
  return parent < count ? parent : node - lowest_bit;
}

}  // namespace

int tree_parent(int tree, int node, int count) {
  if (tree == 0) return first_tree_parent(node, count);
  const bool is_mirrored = count % 2 == 0;
  const int parent = first_tree_parent(is_mirrored ? count - 1 - node : (node + count - 1) % count, count);
  if (parent < 0) return -1;
  return is_mirrored ? count - 1 - parent : (parent + 1) % count;
}

}  // namespace gradwire::nccl
