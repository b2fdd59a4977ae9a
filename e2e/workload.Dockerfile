# What a user's image is like: Python and Triton, and nothing of TKM's.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
ARG TRITON
RUN python3 -m venv /opt/workload \
 && /opt/workload/bin/pip install --no-cache-dir "${TRITON}" \
 && cd /opt/workload/lib/python3*/site-packages/triton \
 && rm -rf backends/nvidia/lib/cupti* instrumentation plugins _C/libproton* FileCheck
ENV PATH=/opt/workload/bin:/usr/bin:/bin
CMD ["sleep", "infinity"]
