apiVersion: v2
name: weft
description: Serves a language model that is split across worker pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
