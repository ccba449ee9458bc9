<!-- An invented node in NCCL's topology format: two sockets, each with a switch that joins two GPUs and a NIC. -->
<system version="1">
  <cpu numaid="0" arch="x86_64" vendor="AuthenticAMD">
    <pci busid="0000:10:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:11:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
      <pci busid="0000:12:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
      <pci busid="0000:13:00.0" class="0x020700" link_speed="16 GT/s" link_width="16"/>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="AuthenticAMD">
    <pci busid="0000:80:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:81:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
      <pci busid="0000:82:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
      <pci busid="0000:83:00.0" class="0x020700" link_speed="16 GT/s" link_width="16"/>
    </pci>
  </cpu>
</system>
