size() { case $1 in s|small) L=4;; *) L=`expr 4 \* 2`;; esac; }
size small; : ${H:=256}; A=(--fp16); A+=(--seq-length $((2**7)))
for x in a b; do [[ $x == a && -n $H ]] && A+=(--swiglu) || true; done
cat <<EOT > ds.json
{"train_batch_size": 8, "zero_optimization": {"stage": ${Z:-1}}}
EOT
if (( L > 2 )); then P="--pipeline-model-parallel-layout 'E(tt|)*1ttL'"; elif [ -d x ]; then P=; fi
srun -N2 bash -c "torchrun --nproc_per_node 2 t.py --num-layers $L --hidden-size $H --num-attention-heads 4 ${A[@]} \
  --micro-batch-size 1 --pipeline-model-parallel-size 2 $P --num-experts 4 --moe-layer-freq '[0]+[1]*3'" 2>&1 | tee log

