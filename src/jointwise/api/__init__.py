"""The classes that `jointwise` exports."""
