# TKM's image has the library.
ARG BASE_IMAGE=tkm:0.2.0
FROM ${BASE_IMAGE}
COPY __init__.py __main__.py kinds.py scheduler.py workloads.py /app/tekton_kueue/
WORKDIR /app
ENTRYPOINT ["python", "-m", "tekton_kueue"]
CMD []
