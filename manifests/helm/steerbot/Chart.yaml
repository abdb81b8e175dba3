apiVersion: v2
name: steerbot
description: AI agents in Slack and Discord threads that you can steer, approve and stop while they run
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
